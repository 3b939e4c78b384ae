import java.io.File;
import java.nio.file.*;
import java.util.*;
import javax.jms.*;
import javax.jms.Message;
import javax.transaction.xa.*;
import org.apache.activemq.*;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * Served (STORE DIR URL)...: restarts ActiveMQ on each store, and writes all that it serves to DIR/activemq.txt,
 * and all that the broker at URL serves to DIR/petrel.txt.
 */
public final class Served {
    private static final long HOUR = 3_600_000, START = System.currentTimeMillis(), PATIENCE = 60_000, PADDING = 10;

    private final ActiveMQConnectionFactory factory;
    private final Connection connection;
    private final Session session;
    private final MessageProducer producer;
    /** If there is such a set, a subscription's second delivery of a message is passed over. */
    private final Set<String> seen;
    private final List<String> lines = new ArrayList<>();

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < args.length; i += 3) {
            List<String> petrel = new Served(args[i + 2], null).untilXAEnds();
            petrel.addAll(new Served(args[i + 2], null).afterXA());
            Files.writeString(Path.of(args[i + 1], "ticks.txt"), "" + new Served(args[i + 2], null).ticks());
            Files.write(Path.of(args[i + 1], "petrel.txt"), petrel);

            // ActiveMQ may move a subscription back over what it has acknowledged. Petrel gets no such allowance.
            Path acknowledged = Path.of(args[i + 1], "acknowledged.txt");
            boolean inTables = args[i].startsWith("jdbc:"); // a row that has moved back is all that an import can know
            Set<String> seen = new HashSet<>(!inTables && Files.exists(acknowledged) ? Files.readAllLines(acknowledged) : List.of());
            BrokerService broker = Stores.start(args[i], new File(args[i + 1]), false);
            List<String> activeMQ = new Served(Stores.url(broker), seen).untilXAEnds();
            broker.stop(); // its cursors may pass over what a recovered transaction has just given them
            broker = Stores.start(args[i], new File(args[i + 1]), false);
            activeMQ.addAll(new Served(Stores.url(broker), seen).afterXA());
            broker.stop();
            Files.write(Path.of(args[i + 1], "activemq.txt"), activeMQ);
        }
        Runtime.getRuntime().halt(0);
    }

    private Served(String url, Set<String> seen) throws JMSException {
        this.seen = seen;
        factory = new ActiveMQConnectionFactory(url);
        factory.setAlwaysSyncSend(true);
        factory.setWatchTopicAdvisories(false);
        connection = factory.createConnection();
        connection.start();
        session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        producer = session.createProducer(null);
    }

    private List<String> untilXAEnds() throws Exception {
        for (long hour = 0; hour < 5; hour++) {
            List<Message> jobs = jobs(START + HOUR * hour + HOUR / 10, START + HOUR * (hour < 4 ? hour + 1 : 1000));
            List<String> due = new ArrayList<>();
            for (Message job : jobs) due.add("job in hour " + hour + ": " + ((ActiveMQMessage) job).getOriginalDestination() + " " + contents(job, false));
            lines.addAll(new TreeSet<>(due));
        }
        drain(false);
        XAConnection xa = new ActiveMQXAConnectionFactory(factory.getBrokerURL()).createXAConnection();
        XAResource resource = xa.createXASession().getXAResource();
        TreeMap<String, Xid> prepared = new TreeMap<>();
        for (Xid xid : resource.recover(XAResource.TMSTARTRSCAN)) {
            prepared.put(xid.getFormatId() + " " + new String(xid.getGlobalTransactionId()) + " " + Arrays.toString(xid.getBranchQualifier()), xid);
        }
        boolean commit = false;
        for (Map.Entry<String, Xid> each : prepared.entrySet()) {
            lines.add("prepared " + each.getKey());
            commit = !commit;
            if (commit) resource.commit(each.getValue(), false);
            else resource.rollback(each.getValue());
        }
        xa.close();
        connection.close();
        return lines;
    }

    /** ActiveMQ is not asked, since its own recovery may start a series again. */
    private int ticks() throws Exception {
        while (!jobs(0, START + HOUR / 10).isEmpty()) Thread.sleep(50);
        int ticks = take(new ActiveMQQueue("ticks")).size();
        connection.close();
        return ticks;
    }

    private List<String> afterXA() throws JMSException {
        drain(true);
        connection.close();
        return lines;
    }

    private List<Message> jobs(long from, long to) throws JMSException {
        TemporaryQueue replies = session.createTemporaryQueue();
        Message request = session.createMessage();
        request.setStringProperty("AMQ_SCHEDULER_ACTION", "BROWSE");
        request.setStringProperty("ACTION_START_TIME", "" + from);
        request.setStringProperty("ACTION_END_TIME", "" + to);
        request.setJMSReplyTo(replies);
        producer.send(new ActiveMQTopic("ActiveMQ.Scheduler.Management"), request);
        return take(replies);
    }

    /** A mark passes every selector, and comes after all that is there. */
    private void mark(Destination to, String text) throws JMSException {
        Message m = session.createMessage();
        m.setStringProperty("mark", text);
        m.setIntProperty("n", 60);
        producer.send(to, m, DeliveryMode.PERSISTENT, 0, 0);
    }

    private static List<Message> untilMarks(MessageConsumer consumer, String text, int marks) throws JMSException {
        List<Message> taken = new ArrayList<>();
        while (marks > 0) {
            Message m = Objects.requireNonNull(consumer.receive(PATIENCE), "the mark did not come");
            if (text.equals(m.getStringProperty("mark"))) marks--;
            else if (!"padding".equals(m.getStringProperty("mark"))) taken.add(m);
        }
        consumer.close();
        return taken;
    }

    private List<Message> take(Destination queue) throws JMSException {
        mark(queue, "end");
        // After a recovery ActiveMQ may count too few messages, and then withholds the last.
        for (int i = 0; i < PADDING && !(queue instanceof TemporaryQueue); i++) mark(queue, "padding");
        return untilMarks(session.createConsumer(queue), "end", 1);
    }

    /** Once transactions have ended, a message that was given back has no fixed place or count. */
    private void drain(boolean afterXA) throws JMSException {
        List<String> found = new ArrayList<>();
        for (String queue : Stores.QUEUES) {
            for (Message m : take(new ActiveMQQueue(queue))) found.add(queue + ": " + describe(m, afterXA));
        }
        // Only a subscription that exists gets this mark.
        for (String topic : Stores.TOPICS) mark(new ActiveMQTopic(topic), "exists");
        List<Connection> clients = new ArrayList<>();
        List<MessageConsumer> subscribers = new ArrayList<>();
        for (int i = 0; i < Stores.SUBSCRIPTIONS.length; i++) {
            Connection client = factory.createConnection();
            client.setClientID("s" + i);
            client.start();
            clients.add(client);
            subscribers.add(Workload.subscriber(client.createSession(false, Session.AUTO_ACKNOWLEDGE), i));
        }
        String end = afterXA ? "last" : "end";
        for (String topic : Stores.TOPICS) mark(new ActiveMQTopic(topic), end);
        for (int i = 0; i < subscribers.size(); i++) {
            List<Message> backlog = untilMarks(subscribers.get(i), end, Stores.SUBSCRIPTIONS[i][0].endsWith(">") ? Stores.TOPICS.length : 1);
            backlog.sort(Comparator.comparing(m -> ((ActiveMQMessage) m).getDestination().toString())); // ActiveMQ keeps order only within a topic
            for (Message m : backlog) {
                boolean isRepeat = seen != null && (!seen.add(i + m.getJMSMessageID()) || "end".equals(m.getStringProperty("mark")));
                if (!isRepeat) found.add("s" + i + ": " + describe(m, afterXA));
            }
            clients.get(i).close();
        }
        if (afterXA) Collections.sort(found);
        lines.addAll(found);
    }

    private static String describe(Message m, boolean afterXA) throws JMSException {
        if (m.propertyExists("mark")) return m.getStringProperty("mark") + " " + m.getJMSDestination();
        return String.join(" ", afterXA ? "after XA" : "redelivered=" + m.getJMSRedelivered(), m.getJMSMessageID(), "" + m.getJMSDestination(),
                "" + m.getJMSDeliveryMode(), m.getJMSType(), "" + m.getObjectProperty("JMSXProducerTXID"), contents(m, afterXA));
    }

    private static String contents(Message m, boolean afterXA) throws JMSException {
        TreeMap<String, String> properties = new TreeMap<>();
        for (Enumeration<?> names = m.getPropertyNames(); names.hasMoreElements(); ) {
            String name = (String) names.nextElement();
            properties.put(name, m.getObjectProperty(name).getClass().getSimpleName() + " " + m.getObjectProperty(name));
        }
        if (afterXA) properties.remove("JMSXDeliveryCount"); // Petrel counts a rollback as a delivery, also after a restart
        String body = m instanceof MapMessage ? "map " + ((MapMessage) m).getString("text") : ((TextMessage) m).getText();
        return String.join(" ", m.getJMSCorrelationID(), "" + m.getJMSReplyTo(), "" + m.getJMSPriority(), "" + m.getJMSTimestamp(), "" + m.getJMSExpiration(),
                m.getStringProperty("JMSXGroupID"), properties.toString(), body.replace("-", ""), "" + body.length());
    }
}
