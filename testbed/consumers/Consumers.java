import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.File;
import java.lang.reflect.Proxy;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.temporal.Temporal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Date;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.formats.json.debezium.DebeziumJsonFormatFactory;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.conversion.DataStructureConverters;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.table.types.utils.DataTypeUtils;
import org.apache.flink.table.types.utils.TypeConversions;
import org.apache.flink.types.Row;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkRecord;

/**
 * Gives Kafka messages to the consumers of Debezium's events, and writes down what they yield.
 *
 * <p>Arguments: a JSON file with a list of jobs, as consumers.py describes them, and a file for the results.
 */
public class Consumers {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ClassLoader LOADER = Consumers.class.getClassLoader();

    public static void main(String[] arguments) throws Exception {
        var results = new ArrayList<>();
        for (JsonNode job : JSON.readTree(new File(arguments[0]))) {
            results.add(plain(job.has("row_type") ? flink(job) : connect(job)));
        }
        JSON.writeValue(new File(arguments[1]), results);
    }

    private static List<Object> flink(JsonNode job) throws Exception {
        DataType type = TypeConversions.fromLogicalToDataType(
                LogicalTypeParser.parse(job.get("row_type").asText(), LOADER));
        var format = new DebeziumJsonFormatFactory().createDecodingFormat(null, Configuration.fromMap(settings(job)));
        var metadata = List.of("source.timestamp", "source.database", "source.table");
        format.applyReadableMetadata(metadata);
        // The format asks its context only for the type of its output.
        var context = (DynamicTableSource.Context) Proxy.newProxyInstance(
                LOADER, new Class<?>[] {DynamicTableSource.Context.class}, (proxy, method, given) -> Types.GENERIC(RowData.class));
        var decoder = format.createRuntimeDecoder(context, type);
        decoder.open(null);
        var fields = metadata.stream().map(name -> DataTypes.FIELD(name, format.listReadableMetadata().get(name)));
        var converter = DataStructureConverters.getConverter(DataTypeUtils.appendRowFields(type, fields.toList()));
        converter.open(LOADER);
        var rows = new ArrayList<RowData>();
        for (JsonNode message : job.get("messages")) {
            decoder.deserialize(bytes(message.get(1)), new ListCollector<>(rows));
        }
        var results = new ArrayList<>();
        for (RowData row : rows) {
            results.add(List.of(row.getRowKind().shortString(), converter.toExternal(row)));
        }
        return results;
    }

    private static List<Object> connect(JsonNode job) {
        var keys = new JsonConverter();
        keys.configure(Map.of(), true);
        var values = new JsonConverter();
        values.configure(Map.of(), false);
        var unwrap = new ExtractNewRecordState<SinkRecord>();
        unwrap.configure(settings(job));
        var results = new ArrayList<>();
        for (JsonNode message : job.get("messages")) {
            var key = keys.toConnectData("topic", bytes(message.get(0)));
            var value = values.toConnectData("topic", bytes(message.get(1)));
            var record = new SinkRecord("topic", 0, key.schema(), key.value(), value.schema(), value.value(), 0);
            if (job.get("unwraps").asBoolean()) {
                record = unwrap.apply(record);
            }
            if (record != null) {
                results.add(Arrays.asList(record.key(), record.value()));
            }
        }
        return results;
    }

    private static Map<String, String> settings(JsonNode job) {
        var settings = new HashMap<String, String>();
        job.get("settings").properties().forEach(entry -> settings.put(entry.getKey(), entry.getValue().asText()));
        return settings;
    }

    private static byte[] bytes(JsonNode text) {
        return text.isNull() ? null : text.asText().getBytes(StandardCharsets.UTF_8);
    }

    /** Decimals and times become their text, and bytes their hex. */
    private static Object plain(Object value) {
        var members = new LinkedHashMap<Object, Object>();
        if (value instanceof Struct struct) {
            struct.validate();
            struct.schema().fields().forEach(field -> members.put(field.name(), plain(struct.get(field))));
        } else if (value instanceof Row row) {
            row.getFieldNames(true).forEach(name -> members.put(name, plain(row.getField(name))));
        } else if (value instanceof Map<?, ?> map) {
            map.forEach((key, item) -> members.put(key, plain(item)));
        } else if (value instanceof List<?> list) {
            return list.stream().map(Consumers::plain).toList();
        } else if (value instanceof Object[] array) {
            return plain(Arrays.asList(array));
        } else if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        } else if (value instanceof BigDecimal decimal) {
            return decimal.toPlainString();
        } else if (value instanceof Date date) {
            return date.toInstant().toString();
        } else {
            return value instanceof Temporal ? value.toString() : value;
        }
        return members;
    }
}
