package tailrace.spark;

import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.Base64;
import javax.crypto.Cipher;
import javax.crypto.Mac;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.SecretKeySpec;

/** A table's key. Its derivations must match those in tailrace/crypto/keys.py. */
final class TableKey {
  private static final int NONCE_BYTES = 12;
  private static final int TAG_BITS = 128;

  private final byte[] secret;

  TableKey(byte[] secret) {
    this.secret = secret;
  }

  /** Returns the key of the file at this path within the table. */
  byte[] ofFile(String path) throws GeneralSecurityException {
    return derived("file " + path);
  }

  /** Returns a key that this one wraps, as a table's key wraps that of its history. */
  TableKey unwrapped(String wrapped) throws GeneralSecurityException {
    byte[] content = Base64.getDecoder().decode(wrapped);
    Cipher cipher = Cipher.getInstance("AES/GCM/NoPadding");
    var nonce = new GCMParameterSpec(TAG_BITS, content, 0, NONCE_BYTES);
    cipher.init(Cipher.DECRYPT_MODE, new SecretKeySpec(derived("table key"), "AES"), nonce);
    return new TableKey(cipher.doFinal(content, NONCE_BYTES, content.length - NONCE_BYTES));
  }

  /** HKDF-Expand with SHA-256, of which 32 bytes take a single block. */
  private byte[] derived(String purpose) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(secret, "HmacSHA256"));
    mac.update(purpose.getBytes(StandardCharsets.UTF_8));
    return mac.doFinal(new byte[] {1});
  }
}
