package mcpguard

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxLine is the limit of the SDK's own transport.
const maxLine = mcp.DefaultMaxLineLength

// ServeStdio runs server on standard input and output until the input or ctx ends. A line that is
// not a JSON-RPC message gets an error and the session goes on, whereas [mcp.StdioTransport] ends it.
func ServeStdio(ctx context.Context, server *mcp.Server) error {
	out := &lockedWriter{out: os.Stdout}
	messages, valid := io.Pipe()
	session, err := server.Connect(ctx, &mcp.IOTransport{Reader: messages, Writer: out, MaxLineLength: -1}, nil)
	if err != nil {
		return err
	}
	go func() { valid.CloseWithError(filterLines(session, os.Stdin, valid, out)) }()
	// Ending the input also cancels the calls under way, for which Close would wait.
	defer context.AfterFunc(ctx, func() { _ = valid.Close() })()
	return session.Wait()
}

// filterLines copies each message from in to valid, and answers every other line on replies.
func filterLines(session *mcp.ServerSession, in io.Reader, valid, replies io.Writer) error {
	lines := bufio.NewReader(in)
	for {
		line, readErr := readLine(lines)
		var err error
		if len(line) > 0 {
			if problem := checkLine(session, line); problem != nil {
				err = json.NewEncoder(replies).Encode(errorReply{"2.0", idOf(line), problem})
			} else {
				_, err = valid.Write(append(line, '\n'))
			}
		}
		if err != nil {
			return err
		}
		if readErr != nil {
			return readErr
		}
	}
}

// readLine returns a line without the blanks around it. Of one that is too long, it keeps only enough to tell.
func readLine(lines *bufio.Reader) ([]byte, error) {
	var line []byte
	for {
		part, err := lines.ReadSlice('\n')
		if len(line) <= maxLine {
			line = append(line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case len(line) > maxLine:
			return line, err
		default:
			return bytes.Trim(line, "\ufeff \t\r\n"), err
		}
	}
}

// checkLine returns the error for a line on which the SDK would end the session.
func checkLine(session *mcp.ServerSession, line []byte) *jsonrpc.Error {
	invalid := func(why string) *jsonrpc.Error {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: why}
	}
	if len(line) > maxLine {
		return invalid(fmt.Sprintf("the line is longer than %d bytes", maxLine))
	}
	if !json.Valid(line) {
		return &jsonrpc.Error{Code: jsonrpc.CodeParseError, Message: "the line is not JSON"}
	}
	batch := []json.RawMessage{line}
	if line[0] == '[' {
		batch = nil
		_ = json.Unmarshal(line, &batch) // It is a valid array.
		if len(batch) == 0 || !allowsBatches(session) {
			return invalid("send one message a line, not a batch")
		}
	}
	seen := map[jsonrpc.ID]bool{}
	for _, raw := range batch {
		message, err := jsonrpc.DecodeMessage(raw)
		if err != nil {
			return invalid("the line is not a JSON-RPC 2.0 message")
		}
		if call, ok := message.(*jsonrpc.Request); ok && call.IsCall() {
			if seen[call.ID] {
				return invalid("the batch repeats an id")
			}
			seen[call.ID] = true
		}
	}
	return nil
}

// allowsBatches is true of the revisions before 2025-06-18.
func allowsBatches(session *mcp.ServerSession) bool {
	params := session.InitializeParams()
	return params != nil && (params.ProtocolVersion == "2025-03-26" || params.ProtocolVersion == "2024-11-05")
}

type errorReply struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Error   *jsonrpc.Error  `json:"error"`
}

// idOf returns the id of a bad message, so that its sender does not wait on, or nil if it has none.
func idOf(line []byte) json.RawMessage {
	var message struct{ ID json.RawMessage }
	if json.Unmarshal(line, &message) != nil || len(message.ID) == 0 || bytes.ContainsAny(message.ID[:1], "{[tf") {
		return nil
	}
	return message.ID
}

// lockedWriter keeps the SDK's lines and ours from mixing. Each is one Write.
type lockedWriter struct {
	mu  sync.Mutex
	out io.Writer
}

func (w *lockedWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out.Write(line)
}

func (*lockedWriter) Close() error { return nil }
