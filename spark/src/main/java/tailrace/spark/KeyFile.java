package tailrace.spark;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.Optional;
import java.util.Properties;
import org.apache.parquet.crypto.ParquetCryptoRuntimeException;

/** The file that `tailrace keys export` writes: each table's key, under the name of the table's folder. */
final class KeyFile {
  private static final String FORMAT = "tailrace.keys.format";
  private static final int KEY_BYTES = 32;

  private final String place;
  private final Properties keys = new Properties();

  /** No error quotes the file's content, as errors reach Spark's logs and its UI. */
  KeyFile(String place) {
    this.place = place;
    try (InputStream content = Files.newInputStream(Path.of(place))) {
      keys.load(content);
    } catch (IOException error) {
      throw new ParquetCryptoRuntimeException(
          "Cannot read Tailrace's key file " + place + " (" + error.getClass().getSimpleName()
              + "). Put it at that path on the driver and on every executor, and let Spark's user read it.");
    } catch (IllegalArgumentException error) {
      throw unreadable();
    }
    if (!"1".equals(keys.remove(FORMAT))) {
      throw unreadable();
    }
  }

  /** Returns the key of the table in the folder of this name. */
  Optional<TableKey> of(String folder) {
    return Optional.ofNullable(keys.getProperty(folder)).map(text -> new TableKey(decoded(text)));
  }

  private byte[] decoded(String text) {
    try {
      byte[] key = Base64.getDecoder().decode(text.strip());
      if (key.length == KEY_BYTES) {
        return key;
      }
    } catch (IllegalArgumentException error) {
      // Its message would quote a character of the key.
    }
    throw unreadable();
  }

  private ParquetCryptoRuntimeException unreadable() {
    return new ParquetCryptoRuntimeException(
        place + " is not a file of table keys that this jar can read."
            + " Make one with `tailrace keys export TABLE...`, and use the jar of the same release.");
  }
}
