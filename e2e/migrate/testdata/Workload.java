import java.io.File;
import java.nio.file.*;
import java.util.*;
import javax.jms.*;
import javax.jms.Message;
import javax.transaction.xa.*;
import org.apache.activemq.*;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.command.*;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;

/**
 * Workload STEPS (SEED STORE DIR)...: runs a broker for each seed, and does random work on it. After so many
 * steps it prints "ready". It then goes on until it is killed, but stops every fifth seed's broker first.
 */
public final class Workload {
    private static final long HOUR = 3_600_000;

    private final Random random;
    private final BrokerService broker;
    private final ActiveMQXAConnectionFactory factory;
    private final XAConnection shared;
    private final Session session;
    private final List<Xid> prepared = new ArrayList<>();
    private final boolean inTables;
    private final BitSet subscribed = new BitSet();
    /** If two subscriptions of a topic roll back, ActiveMQ serves each the other's messages too. So only this one uses XA. */
    private final int xaSubscription;
    /** What each prepared transaction has taken from a subscription. */
    private final Map<Xid, Message> taken = new HashMap<>();
    private int serial;
    /** A transaction that stays open keeps the journal from being cleaned up, so that is left for late. */
    private boolean late;

    public static void main(String[] args) {
        for (int i = 1; i < args.length; i += 3) {
            int seed = Integer.parseInt(args[i]), steps = Integer.parseInt(args[0]);
            String store = args[i + 1];
            File dir = new File(args[i + 2]);
            new Thread(() -> {
                try {
                    new Workload(seed, Stores.start(store, dir, true)).run(steps, seed % 5 == 0);
                } catch (Throwable failure) {
                    failure.printStackTrace();
                    Runtime.getRuntime().halt(1);
                }
            }).start();
        }
    }

    private Workload(int seed, BrokerService broker) throws Exception {
        this.random = new Random(seed);
        this.broker = broker;
        xaSubscription = seed / 2 % Stores.SUBSCRIPTIONS.length;
        inTables = broker.getPersistenceAdapter() instanceof JDBCPersistenceAdapter;
        factory = new ActiveMQXAConnectionFactory(Stores.url(broker));
        factory.setXaAckMode(Session.AUTO_ACKNOWLEDGE);
        factory.getPrefetchPolicy().setAll(0);
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.setAlwaysSyncSend(true);
        shared = factory.createXAConnection();
        shared.start();
        session = plain(null).createSession(false, Session.AUTO_ACKNOWLEDGE);
    }

    private Connection plain(String clientID) throws JMSException {
        ActiveMQConnectionFactory plain = new ActiveMQConnectionFactory(Stores.url(broker));
        plain.getPrefetchPolicy().setAll(0);
        plain.setAlwaysSyncSend(true);
        plain.setSendAcksAsync(false);
        plain.setClientID(clientID);
        Connection connection = plain.createConnection();
        connection.start();
        return connection;
    }

    private void run(int steps, boolean stop) throws Exception {
        for (int i = 0; i < steps; i++) {
            if (i == steps * 3 / 4) {
                broker.getPersistenceAdapter().checkpoint(false);
                late = true;
            }
            step();
        }
        Message tick = session.createTextMessage("tick");
        tick.setLongProperty("AMQ_SCHEDULED_PERIOD", 100);
        tick.setIntProperty("AMQ_SCHEDULED_REPEAT", 8);
        MessageConsumer ticks = session.createConsumer(session.createQueue("ticks"));
        session.createProducer(session.createQueue("ticks")).send(tick);
        ticks.receive(); // so the job is part of the way through its repeats
        ticks.close();
        if (stop) {
            broker.stop();
        }
        System.out.println("ready");
        for (int i = 0; !stop && i < steps; i++) {
            step();
        }
        Thread.sleep(Long.MAX_VALUE);
    }

    private void step() throws Exception {
        int choice = random.nextInt(100);
        if (choice < 30) send(session, destination());
        else if (choice < 42) acknowledgeSome();
        else if (choice < 52) transact();
        else if (choice < 62) transactXA();
        else if (choice < 74) readSubscription();
        else if (choice < 76) unsubscribe();
        else if (choice < 84) schedule();
        else if (choice < 86) cancelJobs();
        else if (choice < 87) removeQueue();
        else if (choice < 94) churn();
        else broker.getPersistenceAdapter().checkpoint(true);
    }

    private ActiveMQQueue queue() {
        return new ActiveMQQueue(Stores.QUEUES[random.nextInt(Stores.QUEUES.length - 1)]);
    }

    private Destination destination() {
        ActiveMQQueue queue = queue();
        // A clean-up may drop the acknowledgement of a message that was marked, and ActiveMQ's replay would bring that back.
        if (late && queue.getPhysicalName().equals("marked")) queue = new ActiveMQQueue("plain");
        return random.nextInt(3) > 0 ? queue : new ActiveMQTopic(Stores.TOPICS[random.nextInt(Stores.TOPICS.length)]);
    }

    private Message message(Session in) throws JMSException {
        String text = "é" + ++serial + "-".repeat(random.nextInt(4) == 0 ? random.nextInt(3000) : 0);
        Message m = in.createTextMessage(text);
        if (random.nextInt(4) == 0) {
            MapMessage map = in.createMapMessage();
            map.setString("text", text);
            m = map;
        }
        m.setIntProperty("n", random.nextInt(100));
        if (random.nextBoolean()) {
            m.setJMSCorrelationID("c" + serial);
            m.setJMSType("order");
            m.setJMSReplyTo(new ActiveMQQueue("replies"));
            m.setDoubleProperty("price", serial / 4.0);
            m.setStringProperty("JMSXGroupID", "g" + serial);
        }
        return m;
    }

    private void send(Session in, Destination to) throws JMSException {
        MessageProducer producer = in.createProducer(to);
        // With any other priority, the JDBC store cannot roll back a subscription's prepared acknowledgement.
        int priority = inTables && to instanceof Topic ? 0 : random.nextInt(10);
        producer.send(message(in), DeliveryMode.PERSISTENT, priority, random.nextInt(5) == 0 ? 24 * HOUR : 0);
        producer.close();
    }

    private void acknowledgeSome() throws JMSException {
        Connection connection = plain(null);
        MessageConsumer consumer = connection.createSession(false, ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE).createConsumer(queue());
        for (int n = random.nextInt(4); n >= 0; n--) {
            Message m = consumer.receiveNoWait();
            if (m != null && random.nextInt(4) > 0) m.acknowledge();
        }
        connection.close();
    }

    /** Fills files with what is gone at once, so that there is something to clean up. */
    private void churn() throws JMSException {
        ActiveMQQueue queue = new ActiveMQQueue("churn");
        MessageProducer producer = session.createProducer(queue);
        for (int i = 0; i < 4; i++) producer.send(session.createTextMessage("x".repeat(9000)));
        MessageConsumer consumer = session.createConsumer(queue);
        for (int i = 0; i < 4; i++) consumer.receive();
        consumer.close();
    }

    private void transact() throws JMSException {
        Connection connection = plain(null);
        Session in = connection.createSession(true, Session.SESSION_TRANSACTED);
        for (int n = random.nextInt(3); n >= 0; n--) send(in, destination());
        in.createConsumer(queue()).receiveNoWait();
        int outcome = random.nextInt(8);
        if (outcome == 0 && late) return;
        if (outcome < 3) in.rollback();
        else in.commit();
        connection.close();
    }

    private void transactXA() throws Exception {
        if (!prepared.isEmpty() && random.nextInt(3) == 0) {
            complete(prepared.remove(random.nextInt(prepared.size())));
            return;
        }
        int which = xaSubscription;
        XAConnection connection = factory.createXAConnection();
        connection.setClientID("s" + which);
        connection.start();
        XASession in = connection.createXASession();
        XATransactionId xid = new XATransactionId();
        xid.setFormatId(-7);
        xid.setGlobalTransactionId(("g" + ++serial).getBytes());
        xid.setBranchQualifier(new byte[] {0, (byte) 0xff});
        in.getXAResource().start(xid, XAResource.TMNOFLAGS);
        send(in, destination());
        boolean storable = !inTables || prepared.isEmpty(); // a subscription's row has room for one prepared acknowledgement
        if (random.nextInt(3) == 0 && storable && maySubscribe(which)) taken.put(xid, subscriber(in, which).receiveNoWait());
        else in.createConsumer(queue()).receiveNoWait();
        in.getXAResource().end(xid, XAResource.TMSUCCESS);
        if (random.nextInt(6) > 0 && in.getXAResource().prepare(xid) == XAResource.XA_OK) {
            if (late) prepared.add(xid);
            else complete(xid);
        }
        connection.close();
    }

    private void complete(Xid xid) throws Exception {
        XASession in = shared.createXASession();
        if (random.nextBoolean()) {
            in.getXAResource().commit(xid, false);
            noteAcknowledged(xaSubscription, taken.remove(xid));
        } else {
            in.getXAResource().rollback(xid);
        }
        in.close();
    }

    /** After acknowledgements out of order, a restarted ActiveMQ may serve a subscription these again. */
    private void noteAcknowledged(int subscription, Message m) throws Exception {
        if (m == null) return;
        Path file = broker.getDataDirectoryFile().toPath().resolve("acknowledged.txt");
        Files.writeString(file, subscription + m.getJMSMessageID() + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    }

    static MessageConsumer subscriber(Session in, int which) throws JMSException {
        return in.createDurableSubscriber(new ActiveMQTopic(Stores.SUBSCRIPTIONS[which][0]), "s" + which, Stores.SUBSCRIPTIONS[which][1], false);
    }

    /** No subscription is made late: when ActiveMQ replays its making, it may drop its backlog or give it older messages. */
    private boolean maySubscribe(int which) {
        if (!late) subscribed.set(which);
        return subscribed.get(which);
    }

    private void readSubscription() throws Exception {
        int which = random.nextInt(Stores.SUBSCRIPTIONS.length);
        if (!maySubscribe(which)) return;
        Connection connection = plain("s" + which);
        MessageConsumer consumer = subscriber(connection.createSession(false, Session.AUTO_ACKNOWLEDGE), which);
        for (int n = random.nextInt(3); n > 0; n--) noteAcknowledged(which, consumer.receiveNoWait());
        connection.close();
    }

    private void unsubscribe() throws JMSException {
        int which = random.nextInt(Stores.SUBSCRIPTIONS.length);
        if (!prepared.isEmpty()) return; // ActiveMQ cannot complete an acknowledgement whose subscription is gone
        subscribed.clear(which);
        Connection connection = plain("s" + which);
        try {
            connection.createSession(false, Session.AUTO_ACKNOWLEDGE).unsubscribe("s" + which);
        } catch (InvalidDestinationException thereIsNone) {
            // That is as good.
        }
        connection.close();
    }

    private void schedule() throws JMSException {
        Message m = message(session);
        if (random.nextInt(4) == 0) m.setStringProperty("AMQ_SCHEDULED_CRON", "0 4 " + java.time.LocalDate.now().plusDays(9).getDayOfMonth() + " * *");
        else m.setLongProperty("AMQ_SCHEDULED_DELAY", HOUR / 2 + HOUR * random.nextInt(4));
        session.createProducer(destination()).send(m);
    }

    private void cancelJobs() throws Exception {
        List<org.apache.activemq.broker.scheduler.Job> jobs = broker.getJobSchedulerStore().getJobScheduler("JMS").getAllJobs();
        jobs.removeIf(job -> job.getPeriod() > 0);
        long from = System.currentTimeMillis() + HOUR * (1 + random.nextInt(3));
        if (random.nextInt(3) == 0) broker.getJobSchedulerStore().getJobScheduler("JMS").removeAllJobs(from, from + HOUR);
        else if (!jobs.isEmpty()) broker.getJobSchedulerStore().getJobScheduler("JMS").remove(jobs.get(random.nextInt(jobs.size())).getJobId());
    }

    private void removeQueue() throws Exception {
        ActiveMQQueue doomed = new ActiveMQQueue("doomed");
        send(session, doomed);
        broker.removeDestination(doomed);
        if (random.nextBoolean()) send(session, doomed);
    }
}
