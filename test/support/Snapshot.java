import java.sql.*;
import java.time.*;

/** Takes a snapshot a day through JDBC, and prints what it reads back. The argument is the URL. */
public class Snapshot {
    // The driver switches to a server-side statement, and binary parameters, on the fifth use.
    static final int DAYS = 7;

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0]);
             PreparedStatement snapshot = connection.prepareStatement(
                 "SELECT updated FROM scd2_snapshot(?, ?, ?, ?, ?, as_of => ?, max_delete_ratio => ?,"
                 + " force => ?, meta_columns => ?::jsonb, untracked_cols => ?)");
             PreparedStatement read = connection.prepareStatement(
                 "SELECT v FROM scd2_as_of(NULL::snap, ?) WHERE id = ?")) {
            for (int day = 1; day <= DAYS; day++) {
                OffsetDateTime time = OffsetDateTime.of(2020, 1, day, 0, 0, 0, 0, ZoneOffset.UTC);
                snapshot.setString(1, "SELECT 1 AS id, " + day + " AS v");
                snapshot.setString(2, "snap");
                snapshot.setString(3, "id");
                snapshot.setString(4, "check");
                snapshot.setArray(5, connection.createArrayOf("text", new String[] {"v"}));
                snapshot.setObject(6, time);
                snapshot.setDouble(7, 0.9);
                snapshot.setBoolean(8, false);
                snapshot.setString(9, "{\"dbt_valid_to\": \"until\"}");
                snapshot.setNull(10, Types.VARCHAR);
                read.setTimestamp(1, Timestamp.from(time.toInstant()));
                read.setInt(2, 1);
                System.out.println(first(snapshot) + " " + first(read));
            }
            try {
                snapshot.setString(3, "nonsense");
                first(snapshot);
            } catch (SQLException refusal) {
                System.out.println(refusal.getSQLState());
            }
        }
    }

    static long first(PreparedStatement statement) throws SQLException {
        try (ResultSet rows = statement.executeQuery()) {
            rows.next();
            return rows.getLong(1);
        }
    }
}
