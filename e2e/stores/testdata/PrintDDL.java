import org.apache.activemq.store.jdbc.Statements;
import org.apache.activemq.store.jdbc.adapter.DefaultJDBCAdapter;
import org.apache.activemq.store.jdbc.adapter.PostgresqlJDBCAdapter;

/** Prints the statements with which ActiveMQ creates its tables, one to a line. */
public final class PrintDDL {
    public static void main(String[] args) {
        // The default adapter is the one that MariaDB's driver gets. Its MSG column holds only 64 KiB.
        DefaultJDBCAdapter adapter = args[0].equals("postgresql") ? new PostgresqlJDBCAdapter() : new DefaultJDBCAdapter();
        Statements statements = new Statements();
        adapter.setStatements(statements);
        for (String statement : statements.getCreateSchemaStatements()) System.out.println(statement);
    }
}
