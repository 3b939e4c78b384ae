import java.util.Locale;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import javax.jms.MessageListener;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/**
 * Times Spring's listener container, with its default settings, on a queue that is already full.
 * Each line of stdin is "URL QUEUE MESSAGES", and is answered with one JSON line. The clock runs
 * from the first message to the last.
 */
public final class SpringDrain implements MessageListener {
    private final int messages;
    private final byte[] body = new byte[JmsBench.BODY];
    private final CompletableFuture<Long> nanos = new CompletableFuture<>();
    private int next;
    private long began;

    SpringDrain(int messages) {
        this.messages = messages;
    }

    public static void main(String[] args) {
        try {
            for (Scanner in = new Scanner(System.in); in.hasNext(); ) drain(in.next(), in.next(), in.nextInt());
        } catch (Throwable e) {
            System.out.println("{\"error\":\"" + e.toString().replaceAll("[\"\\\\\\p{Cntrl}]", " ") + "\"}");
            System.exit(1);
        }
        System.exit(0);
    }

    static void drain(String url, String queue, int messages) throws Exception {
        SpringDrain listener = new SpringDrain(messages);
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(new ActiveMQConnectionFactory(url));
        container.setDestinationName(queue);
        container.setMessageListener(listener);
        container.afterPropertiesSet();
        container.start();
        double seconds = listener.nanos.get(5, TimeUnit.MINUTES) / 1e9;
        container.shutdown();
        System.out.println(String.format(Locale.ROOT, "{\"messages\":%d,\"seconds\":%.4f,\"per_second\":%.1f}", messages, seconds, messages / seconds));
    }

    @Override
    public void onMessage(javax.jms.Message m) {
        try {
            if (next == 0) began = System.nanoTime();
            int seq = JmsBench.verified(m, body).getInt(4);
            if (seq != next++) throw new IllegalStateException("message " + seq + " came twice or out of order");
            if (next == messages) nanos.complete(System.nanoTime() - began);
        } catch (Exception e) {
            nanos.completeExceptionally(e);
        }
    }
}
