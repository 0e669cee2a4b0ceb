import java.lang.reflect.*;
import java.math.BigDecimal;
import java.nio.file.*;
import java.sql.*;
import java.util.*;
import org.apache.arrow.driver.jdbc.shaded.org.apache.arrow.flight.*;
import org.apache.arrow.driver.jdbc.shaded.org.apache.arrow.flight.sql.*;
import org.apache.arrow.driver.jdbc.shaded.org.apache.arrow.flight.sql.FlightSqlProducer.Schemas;
import org.apache.arrow.driver.jdbc.shaded.org.apache.arrow.flight.sql.util.TableRef;
import org.apache.arrow.driver.jdbc.shaded.org.apache.arrow.memory.RootAllocator;

/** Makes the calls of a tool such as DBeaver, and prints the answers. BiTool.txt has the right ones. */
public class BiTool {
    static final String PASSWORD = System.getenv("PASSWORD");

    public static void main(String[] arguments) throws Exception {
        String url = "jdbc:arrow-flight-sql://" + arguments[0] + "?tlsRootCerts=" + arguments[1];
        refused("password", "password is wrong", () -> DriverManager.getConnection(url, "writer", "wrong"));
        try (Connection connection = DriverManager.getConnection(url, "writer", PASSWORD)) {
            browse(connection.getMetaData());
            write(connection);
            cancel(connection);
        }
        try (Connection connection = DriverManager.getConnection(url + "&token=" + System.getenv("TOKEN"))) {
            connection.createStatement().execute("USE shop");
            print("token", connection.createStatement().executeQuery("SELECT current_user, current_database()"));
        }
        // It stays open, because the driver closes a connection with a catalog twice, and fails the second time.
        Connection inShop = DriverManager.getConnection(url + "&catalog=shop", "writer", PASSWORD);
        print("catalog", inShop.createStatement().executeQuery("SELECT current_database()"));
        compareWithTheProtocol(arguments[0], arguments[1]);
        System.exit(0);
    }

    static void browse(DatabaseMetaData meta) throws Exception {
        for (Method method : DatabaseMetaData.class.getMethods()) {
            boolean isFact = method.getReturnType().isPrimitive() || method.getReturnType() == String.class;
            if (isFact && method.getParameterCount() == 0) {
                try {
                    method.invoke(meta);
                } catch (InvocationTargetException error) {
                    System.out.println(method.getName() + " fails: " + error.getCause());
                }
            }
        }
        System.out.println(List.of(meta.getDatabaseProductName(), meta.getIdentifierQuoteString(),
                meta.supportsTransactions(), meta.supportsFullOuterJoins(), meta.getMaxStatementLength(),
                meta.supportsResultSetType(ResultSet.TYPE_FORWARD_ONLY)));
        print("catalogs", meta.getCatalogs());
        print("schemas", meta.getSchemas(), "TABLE_SCHEM");
        print("table types", meta.getTableTypes());
        print("tables", meta.getTables(null, "%", "%", null), "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE");
        print("views", meta.getTables(null, "shop", null, new String[] {"VIEW"}), "TABLE_NAME");
        print("columns", meta.getColumns(null, null, "%", "%"),
                "TABLE_NAME", "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "DECIMAL_DIGITS", "IS_NULLABLE");
        print("key", meta.getPrimaryKeys(null, "shop", "pairs"), "COLUMN_NAME", "KEY_SEQ", "PK_NAME");
        print("imported", meta.getImportedKeys(null, "shop", "pairs"));
        print("exported", meta.getExportedKeys(null, "shop", "pairs"));
        print("cross", meta.getCrossReference(null, "shop", "pairs", null, "shop", "pairs"));
        print("indexes", meta.getIndexInfo(null, "shop", "pairs", false, true));
    }

    static void write(Connection connection) throws Exception {
        Statement statement = connection.createStatement();
        statement.execute("USE mine");
        statement.execute("CREATE TABLE t (n BIGINT, s STRING, d DECIMAL(9, 2), t TIMESTAMP, day DATE, f DOUBLE, b BOOLEAN)");
        System.out.println("inserted: " + statement.executeUpdate("INSERT INTO t (n) VALUES (1), (2)"));
        try (PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)")) {
            for (int n = 3; n <= 5; n++) {
                insert.setLong(1, n * 10_000_000_000L);
                insert.setString(2, "it's " + n);
                insert.setBigDecimal(3, new BigDecimal("1.25"));
                insert.setTimestamp(4, Timestamp.valueOf("2026-01-02 03:04:05.678"));
                insert.setDate(5, java.sql.Date.valueOf("2026-01-02"));
                insert.setDouble(6, 0.1);
                insert.setBoolean(7, true);
                if (n == 3) insert.executeUpdate(); else insert.addBatch();
            }
            System.out.println("batch: " + Arrays.toString(insert.executeBatch()));
        }
        try (PreparedStatement update = connection.prepareStatement("UPDATE t SET s = ? WHERE n <= ?")) {
            update.setString(1, "low");
            update.setInt(2, 2);
            System.out.println("prepared update: " + update.executeUpdate());
        }
        print("rows", statement.executeQuery("FROM t ORDER BY n"));
        refused("script", "boom", () -> statement.execute("INSERT INTO t (n) VALUES (6); SELECT error('boom')::INT"));
        print("written once", statement.executeQuery("SELECT count(*) FROM t WHERE n = 6"));
        print("script", statement.executeQuery("CREATE TABLE u AS SELECT 7 AS n; FROM u"));
        print("listing", statement.executeQuery("SHOW TABLES"), "name");
        print("enum", statement.executeQuery("SELECT 'b'::ENUM('a', 'b')"));
        refused("rights", "no database payroll", () -> statement.executeQuery("FROM payroll.secret"));
        long sum = 0;
        for (ResultSet many = statement.executeQuery("FROM range(300000)"); many.next(); ) sum += many.getLong(1);
        System.out.println("sum: " + sum);
    }

    /** There is one worker, so the last query gets an answer only if the others have ended. */
    static void cancel(Connection connection) throws Exception {
        try (Statement statement = connection.createStatement()) {
            statement.executeQuery("FROM range(1000000000000)").next();
        }
        Statement cancelled = connection.createStatement();
        cancelled.executeQuery("FROM range(1000000000000) WHERE range < 1000000 OR hash(range) = 1").next();
        cancelled.cancel();
        print("after cancel", connection.createStatement().executeQuery("SELECT 1"));
    }

    /** The calls that the driver never makes, through the client that it is built on. */
    static void compareWithTheProtocol(String address, String authority) throws Exception {
        Location location = new Location("grpc+tls://" + address);
        try (FlightClient flight = FlightClient.builder(new RootAllocator(), location)
                .trustedCertificates(Files.newInputStream(Path.of(authority))).build()) {
            CallOption login = flight.authenticateBasicToken("writer", PASSWORD).get();
            FlightSqlClient client = new FlightSqlClient(flight);
            TableRef table = TableRef.of(null, "shop", "pairs");
            var expected = List.of(
                    Map.entry(client.getXdbcTypeInfo(login), Schemas.GET_TYPE_INFO_SCHEMA),
                    Map.entry(client.getPrimaryKeys(table, login), Schemas.GET_PRIMARY_KEYS_SCHEMA),
                    Map.entry(client.getImportedKeys(table, login), Schemas.GET_IMPORTED_KEYS_SCHEMA));
            for (var each : expected) {
                var schema = each.getKey().getSchemaOptional().get();
                System.out.println(schema.equals(each.getValue()) ? "as specified" : schema + " is not " + each.getValue());
            }
            var ticket = client.getXdbcTypeInfo(Types.DECIMAL, login).getEndpoints().get(0).getTicket();
            try (FlightStream types = client.getStream(ticket, login)) {
                types.next();
                System.out.println("type: " + types.getRoot().getVector("type_name"));
            }
            FlightInfo query = client.execute("SELECT 1", login);
            System.out.println(client.cancelFlightInfo(new CancelFlightInfoRequest(query), login).getStatus());
            System.out.println(client.cancelQuery(query, login));
            System.out.println("updated: " + client.executeUpdate("DELETE FROM mine.u", login));
        }
    }

    static void print(String title, ResultSet rows, String... columns) throws SQLException {
        List<List<String>> found = new ArrayList<>();
        while (rows.next()) {
            List<String> row = new ArrayList<>();
            int count = columns.length > 0 ? columns.length : rows.getMetaData().getColumnCount();
            for (int place = 0; place < count; place++) {
                row.add(String.valueOf(columns.length > 0 ? rows.getObject(columns[place]) : rows.getObject(place + 1)));
            }
            found.add(row);
        }
        rows.close();
        System.out.println(title + ": " + found);
    }

    static void refused(String title, String words, java.util.concurrent.Callable<?> attempt) throws Exception {
        try {
            System.out.println(title + " gave " + attempt.call());
        } catch (SQLException error) {
            System.out.println(title + (error.getMessage().contains(words) ? ": refused" : " failed with " + error));
        }
    }
}
