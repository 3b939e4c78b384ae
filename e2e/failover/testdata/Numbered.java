import java.util.concurrent.*;
import javax.jms.*;
import org.apache.activemq.*;

/**
 * Sends the numbers below a count as persistent messages. Before each thousand
 * it prints the next number and waits for a byte of input. Every other thousand
 * is sent with callbacks, so that a break finds several sends unconfirmed.
 */
public class Numbered {
    public static void main(String[] args) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        var producer = (ActiveMQMessageProducer) session.createProducer(session.createQueue(args[1]));
        int count = Integer.parseInt(args[2]), window = 100;
        Semaphore room = new Semaphore(window);
        AsyncCallback callback = new AsyncCallback() {
            public void onSuccess() { room.release(); }
            public void onException(JMSException e) { e.printStackTrace(); System.exit(1); }
        };
        for (int n = 0; n < count; n++) {
            if (n % 1000 == 0) {
                System.out.println(n);
                System.in.read();
            }
            TextMessage m = session.createTextMessage(Integer.toString(n));
            if (n / 1000 % 2 == 0) {
                producer.send(m);
            } else {
                room.acquire();
                producer.send(m, callback);
            }
        }
        room.acquire(window);
        connection.close();
    }
}
