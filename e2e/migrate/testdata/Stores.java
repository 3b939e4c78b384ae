import java.io.File;
import java.io.IOException;
import java.util.List;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.*;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;
import org.apache.activemq.store.kahadb.*;
import org.apache.activemq.store.kahadb.scheduler.JobSchedulerStoreImpl;
import org.apache.activemq.util.DefaultIOExceptionHandler;
import org.apache.commons.dbcp2.BasicDataSource;

/** Starts ActiveMQ in this process, with files so small that a short run cleans them up and compacts them. */
final class Stores {
    static final String[] QUEUES = {"plain", "marked", "ranked", "doomed"};
    static final String[] TOPICS = {"news.eu", "news.us"};
    /** Each durable subscription's topic and selector. Its name and its client's are "s" and its index. */
    static final String[][] SUBSCRIPTIONS = {{"news.eu", null}, {"news.eu", "n > 49"}, {"news.us", null}, {"news.>", "n < 70"}};

    /** The store is "kahadb", "mkahadb" or a JDBC URL. A broker that is not busy does no clean-up by itself. */
    static BrokerService start(String store, File dir, boolean busy) throws Exception {
        BrokerService broker = new BrokerService();
        broker.setBrokerName(dir.getName());
        broker.setDataDirectoryFile(dir);
        broker.setUseJmx(false);
        broker.setUseShutdownHook(false);
        broker.setAdvisorySupport(false);
        broker.setDestinations(new ActiveMQQueue[] {new ActiveMQQueue("plain")});
        broker.setIoExceptionHandler(new DefaultIOExceptionHandler() {
            @Override
            public void handle(IOException failure) {
                failure.printStackTrace(); // nothing else tells why the broker stops
                super.handle(failure);
            }
        });
        broker.setPersistenceAdapter(adapter(store, new File(dir, "kahadb"), busy));

        JobSchedulerStoreImpl jobs = new JobSchedulerStoreImpl();
        jobs.setDirectory(broker.getSchedulerDirectoryFile());
        jobs.setJournalMaxFileLength(16 << 10);
        jobs.setCheckpointInterval(busy ? 400 : 60_000);
        jobs.setCleanupInterval(busy ? 400 : 60_000);
        broker.setJobSchedulerStore(jobs);
        broker.setSchedulerSupport(true);

        PolicyEntry marked = new PolicyEntry(), ranked = new PolicyEntry(), others = new PolicyEntry();
        for (PolicyEntry policy : List.of(marked, ranked, others)) policy.setUseCache(busy); // or a new message may pass a stored one
        marked.setPersistJMSRedelivered(true);
        ranked.setPrioritizedMessages(true);
        PolicyMap policies = new PolicyMap();
        policies.setDefaultEntry(others);
        policies.put(new ActiveMQQueue("marked"), marked);
        policies.put(new ActiveMQQueue("ranked"), ranked);
        broker.setDestinationPolicy(policies);
        broker.start();
        broker.waitUntilStarted();
        return broker;
    }

    static String url(BrokerService broker) {
        return "vm://" + broker.getBrokerName() + "?create=false";
    }

    private static PersistenceAdapter adapter(String store, File dir, boolean busy) throws Exception {
        if (store.startsWith("jdbc:")) {
            BasicDataSource source = new BasicDataSource();
            source.setDriverClassName("org.mariadb.jdbc.Driver");
            source.setUrl(store);
            source.setMaxTotal(64);
            JDBCPersistenceAdapter rows = new JDBCPersistenceAdapter();
            rows.setDataSource(source);
            rows.setCleanupPeriod(0); // it would delete a topic's prepared messages
            rows.setAdapter(new org.apache.activemq.store.jdbc.adapter.MySqlJDBCAdapter());
            return rows;
        }
        KahaDBPersistenceAdapter files = files(busy);
        if (store.equals("kahadb")) {
            files.setDirectory(dir);
            return files;
        }
        FilteredKahaDBPersistenceAdapter each = new FilteredKahaDBPersistenceAdapter();
        each.setPerDestination(true);
        each.setPersistenceAdapter(files);
        // ActiveMQ deletes a store with its last destination, and stops if a checkpoint is under way.
        FilteredKahaDBPersistenceAdapter pair = new FilteredKahaDBPersistenceAdapter();
        pair.setDestination(new ActiveMQQueue("plain,doomed"));
        pair.setPersistenceAdapter(files(busy));
        MultiKahaDBPersistenceAdapter multi = new MultiKahaDBPersistenceAdapter();
        multi.setDirectory(dir);
        multi.setJournalMaxFileLength(32 << 10);
        multi.setFilteredPersistenceAdapters(List.of(pair, each));
        return multi;
    }

    private static KahaDBPersistenceAdapter files(boolean busy) {
        KahaDBPersistenceAdapter files = new KahaDBPersistenceAdapter();
        files.setJournalMaxFileLength(32 << 10);
        files.setJournalDiskSyncStrategy("never"); // a kill loses nothing that was written
        files.setEnableIndexDiskSyncs(false);
        files.setIndexWriteBatchSize(12); // so that the index is often ahead of its checkpoint
        files.setCheckpointInterval(busy ? 300 : 60_000);
        files.setCleanupInterval(busy ? 300 : 60_000);
        files.setCompactAcksAfterNoGC(1);
        files.setCompactAcksIgnoresStoreGrowth(true);
        return files;
    }
}
