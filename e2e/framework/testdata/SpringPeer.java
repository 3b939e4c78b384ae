import java.util.Collections;
import javax.jms.Message;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.adapter.MessageListenerAdapter;
import org.springframework.jms.support.converter.MappingJackson2MessageConverter;
import org.springframework.jms.support.converter.MessageType;

/** Exchanges orders with Go through Spring's JSON converter, and prints each one that it reads. */
public class SpringPeer {
    public static class Order {
        public int id;
        public String item;

        Order next() {
            id++;
            return this;
        }
    }

    public static class Responder {
        public Order handleMessage(Order order) {
            return order.next();
        }
    }

    static MappingJackson2MessageConverter converter(MessageType type) {
        MappingJackson2MessageConverter converter = new MappingJackson2MessageConverter();
        converter.setTargetType(type);
        converter.setTypeIdPropertyName("_type");
        converter.setTypeIdMappings(Collections.singletonMap("order", Order.class));
        return converter;
    }

    static void print(Order order) {
        System.out.println(order.id + " " + order.item);
    }

    public static void main(String[] args) throws Exception {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(args[0]);
        DefaultMessageListenerContainer listener = new DefaultMessageListenerContainer();
        MessageListenerAdapter responder = new MessageListenerAdapter(new Responder());
        responder.setMessageConverter(converter(MessageType.BYTES));
        listener.setConnectionFactory(factory);
        listener.setDestinationName("spring.requests");
        listener.setMessageListener(responder);
        listener.afterPropertiesSet();
        listener.start();

        JmsTemplate template = new JmsTemplate(factory);
        template.setReceiveTimeout(60_000);
        try {
            for (MessageType type : new MessageType[] {MessageType.TEXT, MessageType.BYTES}) {
                MappingJackson2MessageConverter converter = converter(type);
                template.setMessageConverter(converter);
                Order order = (Order) template.receiveAndConvert("spring.inbox");
                print(order);
                Message reply = template.sendAndReceive("go.requests", session -> converter.toMessage(order, session));
                print((Order) converter.fromMessage(reply));
            }
            print((Order) template.receiveAndConvert("spring.inbox"));
        } finally {
            listener.shutdown();
        }
    }
}
