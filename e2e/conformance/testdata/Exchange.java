import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Checks the samples that Go sent to one queue, and sends the same samples to another. */
public class Exchange {
    static final String TEXT = "żółw 日本語 🐦 \0 end";
    static final int KINDS = 7;
    static final Map<String, Object> PROPERTIES = Map.of(
        "boolean", true, "byte", (byte) -8, "short", (short) -300, "int", Integer.MIN_VALUE, "long", Long.MAX_VALUE,
        "float", 1.5f, "double", -2.25, "string", "żółw 日本語", "big", "é".repeat(40_000), "contentType", "a/b");
    static final byte[] BYTES = {0, 1, -2, -1};
    static final Object[] STREAM = {true, (byte) -8, (short) -300, 'ż', 7, 1L << 40, 1.5f, -2.25, TEXT, new byte[] {1, 2}, null};

    static Map<String, Object> entries() {
        Map<String, Object> entries = new HashMap<>(Map.of(
            "boolean", true, "byte", (byte) -8, "short", (short) -300, "char", 'ż', "int", 7, "long", 1L << 40,
            "float", 1.5f, "double", -2.25, "string", "日本語", "bytes", new byte[] {1, 2}));
        entries.put("null", null);
        entries.put("list", List.of(1, "two"));
        entries.put("map", Map.of("inner", 3L));
        return entries;
    }

    public static void main(String[] args) throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) new ActiveMQConnectionFactory(args[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            MessageConsumer consumer = session.createConsumer(session.createQueue(args[1]));
            MessageProducer producer = session.createProducer(session.createQueue(args[2]));
            int read = 0;
            for (; read < 2 * KINDS; read++) {
                check(consumer.receive(60_000), read % KINDS);
                connection.setUseCompression(read >= KINDS);
                producer.send(sample(session, read % KINDS), DeliveryMode.PERSISTENT, 7, 3_600_000);
            }
            System.out.println("read " + read);
        } finally {
            connection.close();
        }
    }

    static Message sample(Session session, int kind) throws JMSException {
        Message m = switch (kind) {
            case 0 -> session.createMessage();
            case 1 -> session.createTextMessage(TEXT);
            case 2 -> session.createTextMessage(TEXT.repeat(10_000));
            case 3 -> {
                BytesMessage bytes = session.createBytesMessage();
                bytes.writeBytes(BYTES);
                yield bytes;
            }
            case 4 -> {
                MapMessage map = session.createMapMessage();
                for (var entry : entries().entrySet()) map.setObject(entry.getKey(), entry.getValue());
                yield map;
            }
            case 5 -> {
                StreamMessage stream = session.createStreamMessage();
                for (Object value : STREAM) stream.writeObject(value);
                yield stream;
            }
            default -> session.createObjectMessage("hi");
        };
        for (var property : PROPERTIES.entrySet()) m.setObjectProperty(property.getKey(), property.getValue());
        m.setJMSCorrelationID("c🐦");
        m.setJMSType("sample");
        m.setJMSReplyTo(session.createTopic("replies"));
        m.setStringProperty("JMSXGroupID", "g");
        m.setIntProperty("JMSXGroupSeq", 5);
        return m;
    }

    static void check(Message m, int kind) throws JMSException {
        switch (kind) {
            case 0 -> same("ActiveMQMessage", m.getClass().getSimpleName());
            case 1 -> same(TEXT, ((TextMessage) m).getText());
            case 2 -> same(TEXT.repeat(10_000), ((TextMessage) m).getText());
            case 3 -> {
                byte[] got = new byte[(int) ((BytesMessage) m).getBodyLength()];
                ((BytesMessage) m).readBytes(got);
                same(BYTES, got);
            }
            case 4 -> {
                MapMessage map = (MapMessage) m;
                same(entries().size(), Collections.list((Enumeration<?>) map.getMapNames()).size());
                for (var entry : entries().entrySet()) same(entry.getValue(), plain(map.getObject(entry.getKey())));
            }
            case 5 -> {
                for (Object value : STREAM) same(value, ((StreamMessage) m).readObject());
            }
            default -> same("hi", ((ObjectMessage) m).getObject());
        }
        for (var property : PROPERTIES.entrySet()) same(property.getValue(), m.getObjectProperty(property.getKey()));
        same("c🐦", m.getJMSCorrelationID());
        same("sample", m.getJMSType());
        same("replies", ((Topic) m.getJMSReplyTo()).getTopicName());
        same("g", m.getStringProperty("JMSXGroupID"));
        same(5, m.getIntProperty("JMSXGroupSeq"));
        same(7, m.getJMSPriority());
        same(DeliveryMode.PERSISTENT, m.getJMSDeliveryMode());
        same(3_600_000L, m.getJMSExpiration() - m.getJMSTimestamp());
        same(true, m.getJMSMessageID().startsWith("ID:"));
    }

    /** ActiveMQ leaves the strings inside a nested list as its own buffer type. */
    static Object plain(Object value) {
        if (value instanceof List<?> list) return list.stream().map(Exchange::plain).toList();
        return value instanceof org.fusesource.hawtbuf.UTF8Buffer ? value.toString() : value;
    }

    static void same(Object want, Object got) {
        if (!Objects.deepEquals(want, got)) throw new AssertionError("want " + want + ", got " + got);
    }
}
