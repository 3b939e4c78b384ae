import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Uses a login that may send to tests.blood, but may read neither it nor any advisory. */
public class Login {
    public static void main(String[] args) throws JMSException {
        ConnectionFactory factory = new ActiveMQConnectionFactory(args[0]);
        Connection connection = factory.createConnection(args[1], args[2]);
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Queue queue = session.createQueue("tests.blood");
        session.createProducer(queue).send(session.createTextMessage("x"));
        System.out.println("sent");
        try {
            session.createConsumer(queue);
        } catch (JMSException e) {
            System.out.println("consume: " + e.getClass().getSimpleName());
        }
        try {
            factory.createConnection(args[1], "wrong").start();
        } catch (JMSException e) {
            System.out.println("login: " + e.getClass().getSimpleName());
        }
        System.exit(0);
    }
}
