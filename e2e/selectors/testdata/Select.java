import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import javax.jms.Connection;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQTextMessage;
import org.apache.activemq.filter.BooleanExpression;
import org.apache.activemq.filter.MessageEvaluationContext;
import org.apache.activemq.selector.SelectorParser;

/**
 * Select URL QUEUE FILE evaluates each selector in FILE on the queue's messages, with the code that
 * ActiveMQ's broker uses. For each it prints a line: the bodies that match, or the exception.
 */
public class Select {
    public static void main(String[] args) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        List<?> messages = Collections.list(session.createBrowser(session.createQueue(args[1])).getEnumeration());
        for (String selector : Files.readAllLines(Path.of(args[2]))) {
            try {
                System.out.println("[" + String.join(" ", select(SelectorParser.parse(selector), messages)) + "]");
            } catch (Exception e) {
                System.out.println(e.getClass().getSimpleName());
            }
        }
        connection.close();
    }

    static List<String> select(BooleanExpression selector, List<?> messages) throws Exception {
        List<String> bodies = new ArrayList<>();
        for (Object each : messages) {
            ActiveMQTextMessage message = (ActiveMQTextMessage) each;
            MessageEvaluationContext context = new MessageEvaluationContext();
            context.setMessageReference(message);
            if (selector.matches(context)) {
                bodies.add(message.getText());
            }
        }
        return bodies;
    }
}
