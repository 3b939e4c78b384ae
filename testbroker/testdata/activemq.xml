<broker xmlns="http://activemq.apache.org/schema/core" brokerName="shop">
  <destinationPolicy><policyMap><policyEntries>
    <policyEntry queue="Team.>">
      <deadLetterStrategy><individualDeadLetterStrategy queuePrefix="DLQ."/></deadLetterStrategy>
    </policyEntry>
  </policyEntries></policyMap></destinationPolicy>
  <destinations><queue physicalName="Team.billing.Events.paid"/></destinations>
  <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
    <virtualTopic name="Events.>" prefix="Team.*."/>
  </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>
  <plugins>
    <simpleAuthenticationPlugin><users>
      <authenticationUser username="till" password="${till.password}" groups="tills"/>
    </users></simpleAuthenticationPlugin>
    <authorizationPlugin><map><authorizationMap><authorizationEntries>
      <authorizationEntry topic="Events.>" write="tills" admin="tills"/>
    </authorizationEntries></authorizationMap></map></authorizationPlugin>
  </plugins>
  <persistenceAdapter><jdbcPersistenceAdapter dataSource="#production"/></persistenceAdapter>
  <sslContext><sslContext keyStore="production.ks" keyStorePassword="${only.in.production}"/></sslContext>
  <transportConnectors><transportConnector uri="ssl://0.0.0.0:61617"/></transportConnectors>
</broker>
