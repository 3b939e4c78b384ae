import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.activemq.command.WireFormatInfo;
import org.apache.activemq.openwire.OpenWireFormat;
import org.apache.activemq.openwire.OpenWireFormatFactory;

/** Reads each file as an offer followed by frames, and writes the same as ActiveMQ would to FILE.java. */
public final class Remarshal {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            var in = new DataInputStream(new ByteArrayInputStream(Files.readAllBytes(Path.of(file))));
            var reader = (OpenWireFormat) new OpenWireFormatFactory().createWireFormat();
            var writer = (OpenWireFormat) new OpenWireFormatFactory().createWireFormat();
            try (var out = new DataOutputStream(new java.io.BufferedOutputStream(Files.newOutputStream(Path.of(file + ".java"))))) {
                writer.marshal(writer.getPreferedWireFormatInfo(), out);
                var offer = (WireFormatInfo) reader.unmarshal(in);
                reader.renegotiateWireFormat(offer);
                writer.renegotiateWireFormat(offer);
                while (in.available() > 0) {
                    writer.marshal(reader.unmarshal(in), out);
                }
            }
        }
    }
}
