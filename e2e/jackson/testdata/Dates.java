import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.util.StdDateFormat;
import java.sql.Timestamp;
import java.util.Calendar;
import java.util.Date;
import java.util.Map;

/** Reads each argument as an Event, and prints it by default, as text, and as older versions wrote text. */
public class Dates {
    public static class Event {
        public Date date;
        public Calendar calendar;
        public Timestamp timestamp;
        public Map<Date, Long> byDate;
        public Object id;
    }

    public static void main(String[] args) throws Exception {
        ObjectMapper standard = new ObjectMapper();
        ObjectMapper text = new ObjectMapper().disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS);
        ObjectMapper older = new ObjectMapper().setDateFormat(new StdDateFormat().withColonInTimeZone(false));
        for (String json : args) {
            Event event = standard.readValue(json, Event.class);
            for (ObjectMapper mapper : new ObjectMapper[] {standard, text, older}) {
                System.out.println(mapper.writeValueAsString(event));
            }
        }
    }
}
