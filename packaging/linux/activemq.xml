<!--
  Petrel reads ActiveMQ's configuration, so your own file can replace this one.
  To see what each setting does, run "petrel check" on it. To apply a change, run "systemctl reload petrel".
  A port that is not on loopback needs users: see /etc/default/petrel.
-->
<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="localhost" schedulerSupport="true">
    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://127.0.0.1:61616"/>
      <transportConnector name="amqp" uri="amqp://127.0.0.1:5672"/>
      <transportConnector name="stomp" uri="stomp://127.0.0.1:61613"/>
      <transportConnector name="mqtt" uri="mqtt://127.0.0.1:1883"/>
      <transportConnector name="ws" uri="ws://127.0.0.1:61614"/>
    </transportConnectors>
  </broker>
</beans>
