import java.io.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import javax.jms.*;
import org.apache.activemq.*;
import org.apache.activemq.transport.DefaultTransportListener;

/**
 * Runs producers and consumers of one queue. A line of input is "produce NAME URL",
 * "stream NAME URL" (which sends with callbacks), "consume NAME URL" or "stop NAME".
 * A line of output is "NAME EVENT MESSAGE", where the event is one of these:
 *   sent      the broker confirmed the send
 *   resent    the same, but the connection broke first, so the client may have sent it twice
 *   consumed  the broker confirmed the commit
 *   doubted   the commit failed, or the connection broke during the transaction
 *   stopped   the client has closed
 * Any other failure ends the program.
 */
public class Clients {
    /** Keeps each producer, by name, from getting further ahead than a test can drain. */
    static final Map<String, Semaphore> rooms = new ConcurrentHashMap<>();
    static final Set<String> seen = ConcurrentHashMap.newKeySet(), running = ConcurrentHashMap.newKeySet();

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("stop")) {
                running.remove(words[1]);
                continue;
            }
            running.add(words[1]);
            new Thread(() -> {
                try {
                    run(words[0], words[1], words[2], args[0]);
                } catch (Exception e) {
                    fail(e);
                }
            }).start();
        }
    }

    static void fail(Exception e) {
        e.printStackTrace();
        System.exit(1);
    }

    static void run(String role, String name, String url, String queueName) throws Exception {
        var factory = new ActiveMQConnectionFactory(url);
        factory.setCheckForDuplicates(false); // it would hide what the test looks for
        var connection = (ActiveMQConnection) factory.createConnection();
        var breaks = new AtomicInteger();
        connection.addTransportListener(new DefaultTransportListener() {
            @Override public void transportInterupted() { breaks.incrementAndGet(); }
        });
        connection.start();
        if (role.equals("consume")) {
            Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
            consume(name, session, session.createConsumer(session.createQueue(queueName)), breaks);
        } else {
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            produce(name, session, (ActiveMQMessageProducer) session.createProducer(session.createQueue(queueName)), role.equals("stream"), breaks);
        }
        connection.close();
        System.out.println(name + " stopped -");
    }

    static void produce(String name, Session session, ActiveMQMessageProducer producer, boolean streams, AtomicInteger breaks) throws Exception {
        int limit = 50;
        Semaphore window = new Semaphore(limit), room = new Semaphore(500);
        rooms.put(name, room);
        for (int n = 0; running.contains(name); ) {
            if (!room.tryAcquire(100, TimeUnit.MILLISECONDS)) continue;
            window.acquire();
            String text = name + "-" + n++;
            int before = breaks.get();
            AsyncCallback report = new AsyncCallback() {
                public void onSuccess() {
                    System.out.println(name + (breaks.get() == before ? " sent " : " resent ") + text);
                    window.release();
                }
                public void onException(JMSException e) { fail(e); }
            };
            if (streams) {
                producer.send(session.createTextMessage(text), report);
            } else {
                producer.send(session.createTextMessage(text));
                report.onSuccess();
            }
        }
        window.acquire(limit);
    }

    static void consume(String name, Session session, MessageConsumer consumer, AtomicInteger breaks) throws Exception {
        while (running.contains(name)) {
            int before = breaks.get();
            List<String> batch = new ArrayList<>();
            for (javax.jms.Message m; batch.size() < 20 && (m = consumer.receive(10)) != null; ) {
                batch.add(((TextMessage) m).getText());
            }
            if (batch.isEmpty()) continue;
            String outcome;
            try {
                session.commit();
                // After a break the client does not send its acknowledgement again, and so may commit nothing.
                outcome = breaks.get() == before ? " consumed " : " doubted ";
            } catch (JMSException e) {
                outcome = " doubted ";
            }
            for (String text : batch) {
                System.out.println(name + outcome + text);
                if (seen.add(text)) rooms.get(text.substring(0, text.indexOf('-'))).release();
            }
        }
    }
}
