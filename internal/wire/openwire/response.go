package openwire

// Response reports the success of the command whose id is CorrelationID.
type Response struct {
	Header
	CorrelationID int32
}

// Code implements [DataStructure].
func (*Response) Code() Code { return CodeResponse }

func (r *Response) fields(c *codec) {
	r.Header.fields(c)
	c.int32(&r.CorrelationID)
}

// ExceptionResponse reports the failure of a command.
type ExceptionResponse struct {
	Header
	CorrelationID int32
	Exception     *Throwable
}

// Code implements [DataStructure].
func (*ExceptionResponse) Code() Code { return CodeExceptionResponse }

func (e *ExceptionResponse) fields(c *codec) {
	e.Header.fields(c)
	c.int32(&e.CorrelationID)
	c.throwable(&e.Exception)
}

// DataResponse answers a command with a value.
type DataResponse struct {
	Header
	CorrelationID int32
	Data          DataStructure
}

// Code implements [DataStructure].
func (*DataResponse) Code() Code { return CodeDataResponse }

func (d *DataResponse) fields(c *codec) {
	d.Header.fields(c)
	c.int32(&d.CorrelationID)
	c.nested(&d.Data)
}

// DataArrayResponse answers TxRecover with the prepared transactions.
type DataArrayResponse struct {
	Header
	CorrelationID int32
	Data          []DataStructure
}

// Code implements [DataStructure].
func (*DataArrayResponse) Code() Code { return CodeDataArrayResponse }

func (d *DataArrayResponse) fields(c *codec) {
	d.Header.fields(c)
	c.int32(&d.CorrelationID)
	array(c, &d.Data)
}

// IntegerResponse answers TxPrepare.
type IntegerResponse struct {
	Header
	CorrelationID int32
	Result        int32
}

// Code implements [DataStructure].
func (*IntegerResponse) Code() Code { return CodeIntegerResponse }

func (i *IntegerResponse) fields(c *codec) {
	i.Header.fields(c)
	c.int32(&i.CorrelationID)
	c.int32(&i.Result)
}

// Throwable is a Java exception. Its class is a label and nothing more. The
// stack and the cause travel only if stack traces were agreed.
type Throwable struct {
	Class   string
	Message string
	Stack   []StackFrame
	Cause   *Throwable
}

// StackFrame is one line of a stack trace.
type StackFrame struct {
	Class, Method, File string
	Line                int32
}

// Error formats the exception as Java's toString does.
func (t *Throwable) Error() string {
	if t.Message == "" {
		return t.Class
	}
	return t.Class + ": " + t.Message
}
