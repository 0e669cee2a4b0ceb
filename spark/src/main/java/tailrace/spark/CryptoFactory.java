package tailrace.spark;

import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.Arrays;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.parquet.crypto.DecryptionPropertiesFactory;
import org.apache.parquet.crypto.EncryptionPropertiesFactory;
import org.apache.parquet.crypto.FileDecryptionProperties;
import org.apache.parquet.crypto.FileEncryptionProperties;
import org.apache.parquet.crypto.ParquetCryptoRuntimeException;
import org.apache.parquet.hadoop.ParquetFileWriter;
import org.apache.parquet.hadoop.api.WriteSupport.WriteContext;

/**
 * Gives Parquet the key of each file in Tailrace's encrypted tables. All other files are read and written as usual.
 *
 * <p>Spark's settings hold only the path of the key file, because Spark shows and logs its settings. The file is read
 * anew for each data file, so a new export takes effect in a running session.
 */
public final class CryptoFactory implements DecryptionPropertiesFactory, EncryptionPropertiesFactory {
  private static final String KEY_FILE = "tailrace.keys.file";
  private static final Pattern OWN_NAME = Pattern.compile("(part|cdc)-[0-9a-f-]{36}(\\.encrypted)?\\.parquet");
  /** The path up to a table's folder, that folder's name, and the path within it. */
  private static final Pattern IN_TABLE = Pattern.compile("(.*/)(\\w+-[0-9a-f]{12})/(.+)", Pattern.DOTALL);
  private static final Pattern WRAPPED_KEY = Pattern.compile("\"[0-9a-f]{16}\": *\"([A-Za-z0-9+/]{80})\"");
  private static final String STORED_KEY = "_tailrace/key.json";
  private static final String HISTORY = "_tailrace/history/";

  @Override
  public FileDecryptionProperties getFileDecryptionProperties(Configuration settings, Path file) {
    if (!OWN_NAME.matcher(file.getName()).matches()) {
      return null;
    }
    Matcher place = IN_TABLE.matcher(file.toUri().getPath());
    Optional<TableKey> key = Optional.ofNullable(settings.get(KEY_FILE))
        .filter(path -> place.matches())
        .flatMap(path -> new KeyFile(path).of(place.group(2)));
    try {
      if (key.isPresent()) {
        byte[] fileKey = keyOf(settings, file, place, key.get());
        // A table that was made unencrypted has clear files under the same kind of name.
        return FileDecryptionProperties.builder().withFooterKey(fileKey).withPlaintextFilesAllowed().build();
      }
    } catch (IOException | GeneralSecurityException error) {
      throw new ParquetCryptoRuntimeException("Cannot work out the key of " + file + ".", error);
    }
    if (isEncrypted(settings, file)) {
      throw new ParquetCryptoRuntimeException(
          "Tailrace has encrypted " + file + ", and Spark has no key for its table. Name the table in"
              + " `tailrace keys export TABLE...`, and set spark.hadoop." + KEY_FILE + " to the file that it writes."
              + " A copy of a table must keep the name of its folder.");
    }
    return null;
  }

  /** Delta refuses to commit to an encrypted table, but only after Spark has written the rows into its folder. */
  @Override
  public FileEncryptionProperties getFileEncryptionProperties(Configuration settings, Path file, WriteContext context) {
    Matcher place = IN_TABLE.matcher(file.toUri().getPath());
    try {
      if (place.matches() && file.getFileSystem(settings).exists(inTable(file, place, STORED_KEY))) {
        throw new ParquetCryptoRuntimeException(
            "Only Tailrace may write to its table " + place.group(2) + ". Write to another folder.");
      }
    } catch (IOException error) {
      throw new ParquetCryptoRuntimeException("Cannot tell whether " + file + " is in a table of Tailrace's.", error);
    }
    return null;
  }

  private static byte[] keyOf(Configuration settings, Path file, Matcher place, TableKey key)
      throws IOException, GeneralSecurityException {
    String path = place.group(3);
    if (!path.startsWith(HISTORY)) {
      return key.ofFile(path);
    }
    Path stored = inTable(file, place, HISTORY + STORED_KEY);
    Matcher wrapped = WRAPPED_KEY.matcher(new String(start(settings, stored, 4096), StandardCharsets.UTF_8));
    if (!wrapped.find()) {
      throw new IOException(stored + " is damaged.");
    }
    return key.unwrapped(wrapped.group(1)).ofFile(path.substring(HISTORY.length()));
  }

  private static boolean isEncrypted(Configuration settings, Path file) {
    try {
      return Arrays.equals(start(settings, file, ParquetFileWriter.EFMAGIC.length), ParquetFileWriter.EFMAGIC);
    } catch (IOException error) {
      return false; // Parquet is about to meet the same error, and reports it as Spark expects.
    }
  }

  private static Path inTable(Path file, Matcher place, String path) {
    URI uri = file.toUri();
    return new Path(uri.getScheme(), uri.getAuthority(), place.group(1) + place.group(2) + "/" + path);
  }

  private static byte[] start(Configuration settings, Path file, int length) throws IOException {
    try (InputStream content = file.getFileSystem(settings).open(file)) {
      return content.readNBytes(length);
    }
  }
}
