import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.FileReader;
import java.io.OutputStream;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/**
 * Runs a Debezium connector until standard input ends, and delivers its records as Kafka Connect would.
 * Each record goes out twice: to "typed.TOPIC" with its schema, and to "bare.TOPIC" without.
 *
 * <p>Arguments: a properties file for the engine, and the broker's address.
 */
public class DebeziumToKafka {
    private static final int PARTITIONS = 3;
    private static final SimpleHeaderConverter HEADERS = new SimpleHeaderConverter();

    private record Format(String prefix, JsonConverter keys, JsonConverter values) {
        Format(String prefix, boolean schemas) {
            this(prefix, converter(schemas, true), converter(schemas, false));
        }

        ProducerRecord<byte[], byte[]> message(SourceRecord record) {
            String topic = prefix + record.topic();
            var message = new ProducerRecord<>(
                    topic,
                    record.kafkaPartition(),
                    keys.fromConnectData(topic, record.keySchema(), record.key()),
                    values.fromConnectData(topic, record.valueSchema(), record.value()));
            for (var header : record.headers()) {
                byte[] value = HEADERS.fromConnectHeader(topic, header.key(), header.schema(), header.value());
                message.headers().add(header.key(), value);
            }
            return message;
        }

        private static JsonConverter converter(boolean schemas, boolean forKeys) {
            JsonConverter converter = new JsonConverter();
            converter.configure(Map.of("schemas.enable", schemas, "replace.null.with.default", false), forKeys);
            return converter;
        }
    }

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        settings.load(new FileReader(arguments[0]));
        Format[] formats = {new Format("typed.", true), new Format("bare.", false)};
        Map<String, Object> cluster = Map.of("bootstrap.servers", arguments[1]);
        // With more in flight, a new partition can take the second batch and refuse the first for good (KAFKA-15591).
        Map<String, Object> sending =
                Map.of("bootstrap.servers", arguments[1], "max.in.flight.requests.per.connection", 1);
        var producer = new KafkaProducer<>(sending, new ByteArraySerializer(), new ByteArraySerializer());
        var admin = Admin.create(cluster);
        var topics = new HashSet<String>();
        var engine = DebeziumEngine.create(Connect.class)
                .using(settings)
                .using((success, message, error) -> fail(message, error))
                .notifying((events, committer) -> {
                    for (var event : events) {
                        for (Format format : formats) {
                            var message = format.message(event.value());
                            if (topics.add(message.topic())) {
                                admin.createTopics(List.of(new NewTopic(message.topic(), PARTITIONS, (short) 1)));
                            }
                            producer.send(message, (metadata, error) -> {
                                if (error != null) {
                                    fail("A record was not delivered", error);
                                }
                            });
                        }
                        // Tests take the arrival of one record as proof that all before it have arrived.
                        if (event.value().topic().endsWith(".marks")) {
                            producer.flush();
                            System.out.println(event.value().key());
                        }
                        committer.markProcessed(event);
                    }
                    producer.flush();
                    committer.markBatchFinished();
                })
                .build();
        new Thread(engine).start();
        System.in.transferTo(OutputStream.nullOutputStream());
        Runtime.getRuntime().halt(0);
    }

    private static void fail(String message, Throwable error) {
        System.err.println(message);
        if (error != null) {
            error.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }
}
