import java.net.Socket;
import java.net.URL;
import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Message;
import javax.jms.Queue;
import javax.transaction.xa.*;
import org.apache.activemq.*;
import org.apache.activemq.advisory.AdvisorySupport;
import org.apache.activemq.command.*;

/**
 * Drives a broker through the stock Java client and prints what each scenario saw, one line each.
 * It expects nothing: the test compares the lines of two brokers.
 */
public final class Observe {
    static final int AUTO = Session.AUTO_ACKNOWLEDGE, CLIENT = Session.CLIENT_ACKNOWLEDGE,
            TX = Session.SESSION_TRANSACTED, INDIVIDUAL = ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE;
    static final String NO_DELAY = "jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";
    static final Map<String, Scenario> SCENARIOS = new TreeMap<>();

    interface Scenario {
        void run(Observe o) throws Exception;
    }

    interface Call {
        void run() throws Exception;
    }

    static void add(String name, Scenario scenario) {
        SCENARIOS.put(name, scenario);
    }

    static void wireFormats() {
        for (String options : List.of("version=6", "version=9", "version=10", "version=11", "tightEncodingEnabled=false",
                "cacheEnabled=false", "stackTraceEnabled=false", "sizePrefixDisabled=true", "cacheSize=200")) {
            add("wire-" + options.replace('=', '-'), o -> {
                Session s = o.session(TX, "wireFormat." + options);
                for (int i = 0; i < 300; i++) o.send(s, o.queue("q" + i % 150), "m" + i);
                s.commit();
                o.take(s.createConsumer(o.queue("q149")), 2);
                s.commit();
                o.attempt(() -> s.unsubscribe("absent"));
            });
        }
        add("idle-connection", o -> {
            Session s = o.session(AUTO, "wireFormat.maxInactivityDuration=3000&wireFormat.maxInactivityDurationInitalDelay=5000");
            Thread.sleep(12_000);
            o.send(s, o.queue("q"), "still here");
            o.take(s.createConsumer(o.queue("q")), 1);
        });
        add("broker-info", o -> o.see(connection(o.session(AUTO)).getBrokerName() != null));
    }

    static void headers() {
        add("headers", o -> {
            Session s = o.session(AUTO);
            TextMessage sent = s.createTextMessage("\0😀");
            sent.setJMSCorrelationID("\0é😀");
            sent.setJMSType("kind");
            sent.setJMSReplyTo(o.topic("replies"));
            sent.setStringProperty("JMSXGroupID", "g");
            sent.setIntProperty("JMSXGroupSeq", 3);
            sent.setObjectProperty("nested", Map.of("k", List.of(1, "two")));
            ((ActiveMQMessage) sent).setUserID("claimed");
            s.createProducer(o.queue("q")).send(sent, DeliveryMode.PERSISTENT, 7, 600_000);
            var got = (ActiveMQMessage) o.take(s.createConsumer(o.queue("q")), 1).get(0);
            o.see(got.getJMSMessageID().equals(sent.getJMSMessageID()), got.getJMSCorrelationID(), got.getJMSType(), got.getJMSReplyTo(),
                    got.getJMSPriority(), got.getJMSTimestamp() == sent.getJMSTimestamp(), got.getJMSExpiration() == sent.getJMSExpiration(),
                    got.getGroupID(), got.getGroupSequence(), got.isJMSXGroupFirstForConsumer(), got.getUserID(), got.getObjectProperty("nested"),
                    got.getBrokerInTime() > 0, got.getBrokerOutTime() >= got.getBrokerInTime(), got.getMessageId().getBrokerSequenceId() > 0,
                    got.getProducerId().equals(got.getMessageId().getProducerId()), got.getOriginalDestination());
        });
        add("empty-bodies", o -> {
            Session s = o.session(AUTO);
            MessageProducer p = s.createProducer(o.queue("q"));
            p.setDisableMessageTimestamp(true);
            for (Message m : List.of(s.createMessage(), s.createTextMessage(), s.createTextMessage(""), s.createBytesMessage(),
                    s.createMapMessage(), s.createStreamMessage(), s.createObjectMessage())) p.send(m);
            for (Message m : o.take(s.createConsumer(o.queue("q")), 7)) o.see(m.getClass().getSimpleName(), m.getJMSTimestamp());
        });
        add("large-bodies", o -> {
            Session s = o.session(AUTO);
            MessageProducer p = s.createProducer(o.queue("q"));
            MessageConsumer c = s.createConsumer(o.queue("q"));
            for (int size : new int[] {16 << 10, 128 << 10, 5 << 20}) {
                byte[] body = new byte[size], back = new byte[size];
                new Random(size).nextBytes(body);
                BytesMessage m = s.createBytesMessage();
                m.writeBytes(body);
                m.setIntProperty("size", size);
                p.send(m);
                var got = (BytesMessage) o.next(c);
                o.see(got.readBytes(back), Arrays.equals(body, back), got.getIntProperty("size"));
            }
        });
        add("producer-transaction-id", o -> {
            Session s = o.session(TX);
            o.send(s, o.queue("q"), "x");
            s.commit();
            o.see(o.next(s.createConsumer(o.queue("q"))).getObjectProperty("JMSXProducerTXID") != null);
        });
        add("blob", o -> {
            var s = (ActiveMQSession) o.session(AUTO);
            var sent = (ActiveMQBlobMessage) s.createBlobMessage(new URL("http://127.0.0.1/blob"), true);
            sent.setMimeType("image/png");
            s.createProducer(o.queue("q")).send(sent);
            var got = (ActiveMQBlobMessage) o.take(s.createConsumer(o.queue("q")), 1).get(0);
            o.see(got.getRemoteBlobUrl(), got.getMimeType(), got.isDeletedByBroker());
        });
        add("rare-fields", o -> {
            Session s = o.session(AUTO);
            var sent = (ActiveMQMessage) s.createTextMessage("x");
            sent.setDataStructure(o.topic("payload"));
            sent.setDroppable(true);
            sent.setOriginalDestination(o.queue("origin"));
            s.createProducer(o.queue("q")).send(sent);
            var got = (ActiveMQMessage) o.take(s.createConsumer(o.queue("q")), 1).get(0);
            o.see(got.getDataStructure(), got.isDroppable(), got.getOriginalDestination());
        });
        add("forwarded", o -> {
            Session s = o.session(AUTO);
            o.send(s, o.queue("a"), "x");
            s.createProducer(o.queue("b")).send(o.take(s.createConsumer(o.queue("a")), 1).get(0));
            o.see(o.take(s.createConsumer(o.queue("b")), 1).get(0).getJMSDestination());
        });
        add("composite", o -> {
            Session s = o.session(AUTO);
            o.send(s, new ActiveMQQueue(o.id + ".a," + o.id + ".b"), "x");
            Set<String> seen = new TreeSet<>();
            for (Message m : o.take(s.createConsumer(o.queue("*")), 2)) {
                seen.add(m.getJMSDestination() + " from " + ((ActiveMQMessage) m).getOriginalDestination());
            }
            o.see(seen);
            o.leftOver(o.queue("a"), 0);
            s.close();
        });
    }

    static void acknowledgements() {
        for (int mode : new int[] {CLIENT, INDIVIDUAL, TX}) {
            add("close-counts-only-delivered-" + mode, o -> {
                Session s = o.session(mode);
                o.fill("q", 5);
                MessageConsumer c = s.createConsumer(o.queue("q"));
                o.next(c);
                o.next(c);
                s.close();
                o.leftOver(o.queue("q"), 5);
            });
            add("window-widens-" + mode, o -> {
                Session s = o.session(mode, "jms.prefetchPolicy.all=2");
                o.fill("q", 9);
                List<Message> all = o.take(s.createConsumer(o.queue("q")), 9);
                if (mode == TX) s.commit();
                else all.get(4).acknowledge();
                connection(s).close();
                o.leftOver(o.queue("q"), mode == INDIVIDUAL ? 8 : 0);
            });
        }
        add("lost-socket-counts-all", o -> {
            Session s = o.session(CLIENT);
            o.fill("q", 3);
            o.take(s.createConsumer(o.queue("q")), 3);
            dropSocket(s);
            o.leftOver(o.queue("q"), 3);
        });
        add("rollback-then-poison", o -> {
            Session s = o.session(TX, NO_DELAY, "jms.redeliveryPolicy.maximumRedeliveries=2");
            o.fill("q", 1);
            MessageConsumer c = s.createConsumer(o.queue("q"));
            for (int i = 0; i < 3; i++) {
                o.next(c);
                s.rollback();
            }
            var dead = (ActiveMQMessage) o.next(o.deadLetters());
            o.see(dead.getOriginalDestination(), dead.getJMSDestination(), new TreeSet<>(dead.getProperties().keySet()),
                    dead.getStringProperty("dlqDeliveryFailureCause").replaceAll("Delivery.*", ""));
        });
        add("expires-in-the-client", o -> {
            Session s = o.session(AUTO);
            connection(s).stop();
            MessageConsumer c = s.createConsumer(o.queue("q"));
            s.createProducer(o.queue("q")).send(o.message(s, "stale"), DeliveryMode.PERSISTENT, 4, 1500);
            Thread.sleep(1700);
            connection(s).start();
            o.take(c, 0);
            o.see(new TreeSet<>(((ActiveMQMessage) o.next(o.deadLetters())).getProperties().keySet()));
        });
        add("topic-acks", o -> {
            for (int mode : new int[] {AUTO, Session.DUPS_OK_ACKNOWLEDGE, CLIENT, INDIVIDUAL, TX}) {
                Session s = o.session(mode, "jms.prefetchPolicy.all=4");
                MessageConsumer c = s.createConsumer(o.topic("t" + mode));
                o.send(o.session(AUTO), o.topic("t" + mode), numbers(12));
                for (int i = 0; i < 12; i++) {
                    Message m = o.next(c);
                    if (mode == TX) s.commit();
                    else m.acknowledge();
                }
            }
        });
        add("optimized-acks-and-callbacks", o -> {
            Session s = o.session(AUTO, "jms.optimizeAcknowledge=true&jms.prefetchPolicy.all=10");
            var p = (ActiveMQMessageProducer) s.createProducer(o.queue("q"));
            var confirmed = new CountDownLatch(25);
            for (String text : numbers(25)) {
                p.send(o.message(s, text), new AsyncCallback() {
                    public void onSuccess() { confirmed.countDown(); }
                    public void onException(JMSException e) {}
                });
            }
            confirmed.await();
            o.take(s.createConsumer(o.queue("q")), 25);
            connection(s).close();
            o.leftOver(o.queue("q"), 0);
        });
        add("non-blocking-redelivery", o -> {
            Session s = o.session(TX, "jms.nonBlockingRedelivery=true&jms.redeliveryPolicy.initialRedeliveryDelay=5000");
            o.fill("q", 2);
            MessageConsumer c = s.createConsumer(o.queue("q"));
            o.next(c);
            s.rollback();
            for (int i = 0; i < 2; i++) {
                o.next(c);
                s.commit();
            }
            connection(s).close();
            o.leftOver(o.queue("q"), 0);
        });
        add("pull", o -> {
            Session s = o.session(AUTO, "jms.prefetchPolicy.all=0");
            MessageConsumer c = s.createConsumer(o.queue("q"));
            o.see(c.receiveNoWait(), c.receive(50));
            o.fill("q", 3);
            o.next(c);
            o.see(describe(c.receive()));
            o.leftOver(o.queue("q"), 1);
        });
        for (int prefetch : new int[] {0, 1, 100}) {
            add("browse-" + prefetch, o -> {
                Session s = o.session(AUTO, "jms.prefetchPolicy.all=" + prefetch);
                o.fill("q", 5);
                for (String selector : new String[] {null, "text = '3'", "text = 'none'"}) {
                    QueueBrowser browser = s.createBrowser(o.queue("q"), selector);
                    for (Enumeration<?> all = browser.getEnumeration(); all.hasMoreElements(); ) o.see(describe((Message) all.nextElement()));
                    browser.close();
                }
                o.leftOver(o.queue("q"), 5);
            });
        }
        add("durable-redelivery", o -> {
            Session s = o.session(CLIENT, "jms.clientID=" + o.id);
            MessageConsumer c = s.createDurableSubscriber(o.topic("t"), "sub");
            o.send(s, o.topic("t"), numbers(3));
            o.next(c);
            connection(s).close();
            o.take(o.session(AUTO, "jms.clientID=" + o.id).createDurableSubscriber(o.topic("t"), "sub"), 3);
        });
    }

    static void refusals() {
        add("durable-refusals", o -> {
            Session s = o.session(AUTO, "jms.clientID=" + o.id);
            s.createDurableSubscriber(o.topic("t"), "sub");
            o.attempt(() -> s.createDurableSubscriber(o.topic("t"), "sub"));
            o.attempt(() -> s.unsubscribe("sub"));
            o.attempt(() -> s.unsubscribe("absent"));
        });
        add("deleted-temporary-queue", o -> {
            Session owner = o.session(AUTO), other = o.session(AUTO, "jms.watchTopicAdvisories=false&jms.alwaysSyncSend=true");
            TemporaryQueue q = owner.createTemporaryQueue();
            MessageProducer early = other.createProducer(q);
            q.delete();
            o.attempt(() -> early.send(other.createMessage()));
            o.attempt(() -> other.createProducer(q));
        });
        add("one-way-failure", o -> {
            Session s = o.session(AUTO, "jms.watchTopicAdvisories=false&jms.useAsyncSend=true");
            var failures = new LinkedBlockingQueue<JMSException>();
            connection(s).setExceptionListener(failures::add);
            s.createProducer(null).send(new ActiveMQTempQueue("ID:gone-1:1:1"), s.createMessage());
            o.see(failures.take().getClass());
            o.send(s, o.queue("q"), "the connection lives");
            o.leftOver(o.queue("q"), 1);
        });
        add("doomed-transaction", o -> {
            Session s = o.session(TX, "jms.watchTopicAdvisories=false");
            o.send(s, o.queue("q"), "rolled back");
            s.createProducer(null).send(new ActiveMQTempQueue("ID:gone-1:1:1"), s.createMessage());
            try {
                s.commit();
            } catch (JMSException refused) { // Petrel uses the more exact TransactionRolledBackException
                o.see("refused");
            }
            o.leftOver(o.queue("q"), 0);
        });
        add("destroy-destination", o -> {
            Session s = o.session(AUTO);
            MessageConsumer c = s.createConsumer(o.queue("q"), "absent = 1");
            o.fill("q", 2);
            o.attempt(() -> connection(s).destroyDestination(o.queue("q")));
            c.close();
            o.attempt(() -> connection(s).destroyDestination(o.queue("q")));
            o.attempt(() -> connection(s).destroyDestination(o.queue("never")));
            o.leftOver(o.queue("q"), 0);
        });
        add("raw-commands", o -> {
            Session s = o.session(AUTO);
            ActiveMQConnection c = connection(s);
            SessionId session = new SessionId(c.getConnectionInfo().getConnectionId(), 77);
            ConsumerInfo consumer = new ConsumerInfo(new ConsumerId(session, 1));
            consumer.setDestination(o.queue("q"));
            o.attempt(() -> c.syncSendPacket(consumer));
            o.attempt(() -> c.syncSendPacket(new RemoveInfo(session)));
            o.attempt(() -> c.syncSendPacket(new SessionInfo(session)));
            o.attempt(() -> c.syncSendPacket(new SessionInfo(session)));
            consumer.setSelector("a = = 1");
            o.attempt(() -> c.syncSendPacket(consumer));
            o.attempt(() -> c.syncSendPacket(new RemoveInfo(new ConsumerId(session, 5))));
            o.attempt(() -> c.syncSendPacket(new RemoveInfo(new ProducerId(session, 5))));
            o.attempt(() -> c.syncSendPacket(new FlushCommand()));
            var unknown = new LocalTransactionId(c.getConnectionInfo().getConnectionId(), 99);
            o.attempt(() -> c.syncSendPacket(new TransactionInfo(unknown.getConnectionId(), unknown, TransactionInfo.COMMIT_ONE_PHASE)));
        });
    }

    static void transactions() {
        add("xa-errors", o -> {
            XASession s = o.xaSession();
            XAResource xa = s.getXAResource();
            o.attempt(() -> xa.commit(o.xid("absent"), false));
            o.attempt(() -> xa.rollback(o.xid("absent")));
            xa.start(o.xid("idle"), XAResource.TMNOFLAGS);
            xa.end(o.xid("idle"), XAResource.TMSUCCESS);
            o.see(xa.prepare(o.xid("idle")));
            xa.start(o.xid("early"), XAResource.TMNOFLAGS);
            o.send(s, o.queue("q"), "x");
            xa.end(o.xid("early"), XAResource.TMSUCCESS);
            o.attempt(() -> xa.commit(o.xid("early"), false));
        });
        add("xa-suspend-join-one-phase", o -> {
            XASession a = o.xaSession(), b = o.xaSession();
            o.see(a.getXAResource().isSameRM(b.getXAResource()));
            a.getXAResource().start(o.xid("x"), XAResource.TMNOFLAGS);
            o.send(a, o.queue("q"), "first");
            a.getXAResource().end(o.xid("x"), XAResource.TMSUSPEND);
            b.getXAResource().start(o.xid("x"), XAResource.TMJOIN);
            o.send(b, o.queue("q"), "second");
            b.getXAResource().end(o.xid("x"), XAResource.TMSUCCESS);
            a.getXAResource().commit(o.xid("x"), true);
            o.leftOver(o.queue("q"), 2);
        });
        for (boolean commit : new boolean[] {true, false}) {
            add("xa-receive-" + commit, o -> {
                XASession s = o.xaSession();
                o.fill("q", 1);
                s.getXAResource().start(o.xid("x"), XAResource.TMNOFLAGS);
                o.next(s.createConsumer(o.queue("q")));
                s.getXAResource().end(o.xid("x"), XAResource.TMSUCCESS);
                o.see(s.getXAResource().prepare(o.xid("x")));
                dropSocket(s);
                o.leftOver(o.queue("q"), 0);
                XAResource later = o.xaSession().getXAResource();
                if (commit) later.commit(o.xid("x"), false);
                else later.rollback(o.xid("x"));
                MessageConsumer c = o.session(AUTO).createConsumer(o.queue("q"));
                o.see(c.receive(commit ? 500 : 30_000) != null);
            });
        }
    }

    static void failover() {
        add("failover-restores-state", o -> {
            Session s = o.open(new ActiveMQConnectionFactory("failover:(" + o.url + ")?jms.clientID=" + o.id), AUTO);
            Session tx = connection(s).createSession(true, TX);
            TemporaryQueue temporary = s.createTemporaryQueue();
            MessageConsumer fromQueue = s.createConsumer(o.queue("q")), fromTemporary = s.createConsumer(temporary),
                    durable = s.createDurableSubscriber(o.topic("t"), "sub");
            o.send(tx, o.queue("q"), "before the break");
            dropSocket(s);
            o.send(tx, o.queue("q"), "after the break");
            tx.commit();
            o.send(s, temporary, "temporary");
            o.send(s, o.topic("t"), "durable");
            o.take(fromQueue, 2);
            o.take(fromTemporary, 1);
            o.take(durable, 1);
        });
        add("failover-while-prepared", o -> {
            XAConnection c = new ActiveMQXAConnectionFactory("failover:(" + o.url + ")").createXAConnection();
            o.connections.add(c);
            var failures = new ConcurrentLinkedQueue<JMSException>();
            c.setExceptionListener(failures::add);
            XASession s = c.createXASession();
            XAResource xa = s.getXAResource();
            xa.start(o.xid("x"), XAResource.TMNOFLAGS);
            MessageProducer p = s.createProducer(o.queue("q"));
            p.send(o.message(s, "once"));
            xa.end(o.xid("x"), XAResource.TMSUCCESS);
            xa.prepare(o.xid("x"));
            dropSocket(s);
            xa.commit(o.xid("x"), false);
            o.leftOver(o.queue("q"), 1);
            o.see(failures);
        });
    }

    static void pooling() {
        add("log-in-again", o -> {
            ActiveMQConnection c = connection(o.session(AUTO));
            for (String user : List.of("ann", "bob")) {
                c.doCleanup(true);
                c.changeUserInfo(user, "secret");
                c.setClientID(o.id + user);
                c.start();
                Session s = c.createSession(false, AUTO);
                TemporaryQueue q = s.createTemporaryQueue();
                o.send(s, q, user);
                o.take(s.createConsumer(q), 1);
            }
        });
        add("connection-consumer", o -> {
            Session s = o.session(AUTO);
            var got = new LinkedBlockingQueue<Message>();
            s.setMessageListener(got::add);
            connection(s).createConnectionConsumer(o.queue("q"), null, () -> new ServerSession() {
                public Session getSession() { return s; }
                public void start() { s.run(); }
            }, 2);
            o.fill("q", 6);
            for (int i = 0; i < 6; i++) o.see(describe(got.take()));
        });
    }

    static void advisories() {
        add("consumer-and-producer-advisories", o -> {
            Session watcher = o.session(AUTO), s = o.session(AUTO, "jms.prefetchPolicy.all=7");
            MessageConsumer early = s.createConsumer(o.queue("q"), "a = 1");
            MessageConsumer consumers = watcher.createConsumer(AdvisorySupport.getConsumerAdvisoryTopic((Destination) o.queue("q"))),
                    producers = watcher.createConsumer(AdvisorySupport.getProducerAdvisoryTopic((Destination) o.queue("q")));
            var added = (ConsumerInfo) o.advisory(consumers, "consumerCount");
            o.see(added.getConsumerId().equals(((ActiveMQMessageConsumer) early).getConsumerId()), added.getDestination(),
                    added.getSelector(), added.getPrefetchSize());
            early.close();
            o.see(((RemoveInfo) o.advisory(consumers, "consumerCount")).getObjectId().equals(added.getConsumerId()));
            MessageProducer p = s.createProducer(o.queue("q"));
            var info = (ProducerInfo) o.advisory(producers, "producerCount");
            o.see(p.toString().contains(info.getProducerId().toString()), info.getDestination());
            p.close();
            o.see(((RemoveInfo) o.advisory(producers, "producerCount")).getObjectId().equals(info.getProducerId()));
        });
        add("connection-advisories", o -> {
            MessageConsumer c = o.session(AUTO).createConsumer(AdvisorySupport.getConnectionAdvisoryTopic());
            Session s = o.session(AUTO, "jms.clientID=" + o.id + "&jms.userName=ann&jms.password=secret");
            ConnectionId id = connection(s).getConnectionInfo().getConnectionId();
            ConnectionInfo info;
            do info = payload(c) instanceof ConnectionInfo i ? i : null;
            while (info == null || !info.getConnectionId().equals(id));
            o.see(info.getClientId(), info.getUserName(), "secret".equals(info.getPassword()), info.getClientIp().replaceAll(":\\d+$", ""));
            connection(s).close();
            while (!(payload(c) instanceof RemoveInfo removed && removed.getObjectId().equals(id))) {}
        });
        add("destination-source", o -> {
            o.fill("q", 1);
            var source = connection(o.session(AUTO)).getDestinationSource();
            while (!source.getQueues().contains(o.queue("q"))) Thread.sleep(20);
            o.see("listed");
        });
        add("dead-letter-advisory", o -> {
            Session s = o.session(TX, NO_DELAY, "jms.redeliveryPolicy.maximumRedeliveries=0");
            MessageConsumer c = o.session(AUTO).createConsumer(AdvisorySupport.getMessageDLQdAdvisoryTopic(o.queue("q")));
            o.fill("q", 1);
            Message failed = o.next(s.createConsumer(o.queue("q")));
            s.rollback();
            var reported = (ActiveMQMessage) payload(c);
            o.see(reported.getJMSMessageID().equals(failed.getJMSMessageID()), describe(reported), reported.getStringProperty("text"));
        });
    }

    static void scheduling() {
        add("scheduler-management", o -> {
            Session s = o.session(AUTO);
            Message later = o.message(s, "later");
            later.setStringProperty("AMQ_SCHEDULED_DELAY", "600000");
            s.createProducer(o.queue("q")).send(later);
            TemporaryQueue replies = s.createTemporaryQueue();
            MessageConsumer c = s.createConsumer(replies, "scenario = '" + o.id + "'");
            MessageProducer manager = s.createProducer(s.createTopic(ScheduledMessage.AMQ_SCHEDULER_MANAGEMENT_DESTINATION));
            Message browse = s.createMessage(), remove = s.createMessage();
            browse.setStringProperty("AMQ_SCHEDULER_ACTION", "BROWSE");
            browse.setJMSReplyTo(replies);
            manager.send(browse);
            remove.setStringProperty("AMQ_SCHEDULER_ACTION", "REMOVE");
            remove.setStringProperty("scheduledJobId", o.take(c, 1).get(0).getStringProperty("scheduledJobId"));
            manager.send(remove);
            manager.send(browse);
            o.take(c, 0);
        });
    }

    /** args holds the broker's URL, then optionally the scenarios to run. */
    public static void main(String[] args) throws Exception {
        wireFormats();
        headers();
        acknowledgements();
        refusals();
        transactions();
        failover();
        pooling();
        advisories();
        scheduling();
        if (args.length > 1) SCENARIOS.keySet().retainAll(List.of(args));
        ExecutorService pool = Executors.newFixedThreadPool(8);
        Map<String, Future<String>> results = new TreeMap<>();
        SCENARIOS.forEach((name, scenario) -> results.put(name, pool.submit(() -> new Observe(args[0], name).run(scenario))));
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(120);
        for (var result : results.entrySet()) {
            String seen;
            try {
                seen = result.getValue().get(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
            } catch (TimeoutException e) {
                seen = "FAILED: it never ended";
            }
            System.out.println(result.getKey() + "\t" + seen.replaceAll("[^ -~]", "?"));
        }
        Runtime.getRuntime().halt(0);
    }

    final String url, id;
    private final List<String> seen = new ArrayList<>();
    private final List<Connection> connections = new ArrayList<>();

    Observe(String url, String name) {
        this.url = url;
        this.id = name + "-" + UUID.randomUUID();
    }

    String run(Scenario scenario) {
        try {
            scenario.run(this);
        } catch (Throwable e) {
            seen.add("FAILED: " + e);
        }
        for (Connection c : connections) {
            try {
                c.close();
            } catch (JMSException brokenOnPurpose) {
                // Some scenarios drop their sockets.
            }
        }
        return String.join("; ", seen).replace(id, "ID");
    }

    void see(Object... values) {
        var text = new StringBuilder();
        Arrays.toString(values).chars().forEach(c -> text.append(c < ' ' || c > '~' ? String.format("\\u%04x", c) : (char) c));
        seen.add(text.toString());
    }

    void attempt(Call call) {
        try {
            call.run();
            see("ok");
        } catch (Exception e) {
            see(e.getClass().getName(), e instanceof XAException xa ? xa.errorCode : "");
        }
    }

    ActiveMQQueue queue(String suffix) {
        return new ActiveMQQueue(id + "." + suffix);
    }

    ActiveMQTopic topic(String suffix) {
        return new ActiveMQTopic(id + "." + suffix);
    }

    Xid xid(String branch) {
        var xid = new XATransactionId();
        xid.setFormatId(7);
        xid.setGlobalTransactionId(id.getBytes());
        xid.setBranchQualifier(branch.getBytes());
        return xid;
    }

    Session session(int mode, String... options) throws JMSException {
        return open(new ActiveMQConnectionFactory(options.length == 0 ? url : url + "?" + String.join("&", options)), mode);
    }

    Session open(ConnectionFactory factory, int mode) throws JMSException {
        Connection c = factory.createConnection();
        connections.add(c);
        c.start();
        return c.createSession(mode == TX, mode);
    }

    XASession xaSession() throws JMSException {
        XAConnection c = new ActiveMQXAConnectionFactory(url).createXAConnection();
        connections.add(c);
        c.start();
        return c.createXASession();
    }

    Message message(Session s, String text) throws JMSException {
        Message m = s.createTextMessage(text);
        m.setStringProperty("scenario", id);
        m.setStringProperty("text", text);
        return m;
    }

    void send(Session s, Destination to, String... texts) throws JMSException {
        MessageProducer p = s.createProducer(to);
        for (String text : texts) p.send(message(s, text));
        p.close();
    }

    void fill(String queue, int n) throws JMSException {
        send(session(AUTO), queue(queue), numbers(n));
    }

    MessageConsumer deadLetters() throws JMSException {
        return session(AUTO).createConsumer(new ActiveMQQueue("ActiveMQ.DLQ"), "scenario = '" + id + "'");
    }

    Message next(MessageConsumer c) throws JMSException {
        Message m = required(c);
        see(describe(m));
        return m;
    }

    /** Waits for n messages, and then notes whether another follows. */
    List<Message> take(MessageConsumer c, int n) throws JMSException {
        List<Message> got = new ArrayList<>();
        while (got.size() < n) got.add(next(c));
        see("then", describe(c.receive(300)));
        return got;
    }

    void leftOver(Queue q, int n) throws JMSException {
        Session s = session(AUTO);
        take(s.createConsumer(q), n);
        connection(s).close();
    }

    DataStructure advisory(MessageConsumer c, String count) throws JMSException {
        var m = (ActiveMQMessage) required(c);
        see(m.getJMSType(), m.getJMSDestination(), m.getJMSDeliveryMode(), m.getObjectProperty(count), m.propertyExists("originBrokerName"));
        return m.getDataStructure();
    }

    static DataStructure payload(MessageConsumer c) throws JMSException {
        return ((ActiveMQMessage) required(c)).getDataStructure();
    }

    static Message required(MessageConsumer c) throws JMSException {
        return Objects.requireNonNull(c.receive(30_000), "no message came");
    }

    static String describe(Message m) throws JMSException {
        return m == null ? "nothing" : (m instanceof TextMessage t ? t.getText() : "-") + " x" + m.getIntProperty("JMSXDeliveryCount");
    }

    static String[] numbers(int n) {
        return java.util.stream.IntStream.range(0, n).mapToObj(String::valueOf).toArray(String[]::new);
    }

    static ActiveMQConnection connection(Session s) {
        return ((ActiveMQSession) s).getConnection();
    }

    static void dropSocket(Session s) throws java.io.IOException {
        connection(s).getTransport().narrow(Socket.class).close();
    }
}
