import java.util.UUID;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** RoundTrip IDLE_SECONDS URL...: prints "ok", or the error, for each URL. */
public class RoundTrip {
    public static void main(String[] args) throws Exception {
        for (int i = 1; i < args.length; i++) {
            try {
                roundTrip(args[i], Integer.parseInt(args[0]));
                System.out.println("ok");
            } catch (JMSException e) {
                System.out.println(e.getMessage());
            }
        }
        System.exit(0);
    }

    static void roundTrip(String url, int idleSeconds) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Queue queue = session.createQueue(UUID.randomUUID().toString());
        MessageProducer producer = session.createProducer(queue);
        Thread.sleep(idleSeconds * 1000L);
        // The backlog arrives in one burst, and some of it takes many datagrams.
        for (int n = 0; n < 200; n++) {
            producer.send(session.createTextMessage(text(n)));
        }
        MessageConsumer consumer = session.createConsumer(queue);
        for (int n = 0; n < 200; n++) {
            TextMessage received = (TextMessage) consumer.receive(60_000);
            if (received == null || !received.getText().equals(text(n))) {
                throw new JMSException("message " + n + " did not come back");
            }
        }
        connection.close();
    }

    static String text(int n) {
        return (n + " 🐦").repeat(n % 10 == 0 ? 10_000 : 1);
    }
}
