package proxy

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"golang.org/x/net/websocket"

	"github.com/dnsguard/dnsguard/test/rig"
)

// clients are the commands of the test binary. Each takes one argument, and prints what it got.
var clients = map[string]func(string) error{"raw": sendRaw, "websocket": echoOverWebSocket, "duplex": echoOverHTTP2}

// dial connects to HOST:PORT, through a tunnel if the environment names a proxy.
func dial(target string) (net.Conn, error) {
	proxy := strings.TrimPrefix(os.Getenv("https_proxy"), "http://")
	if proxy == "" {
		return net.Dial("tcp", target)
	}
	return tunnel(proxy, target)
}

func tunnel(proxy, target string) (net.Conn, error) {
	conn, err := net.Dial("tcp", proxy)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	_, _ = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\n\r\n", target)
	answer := make([]byte, len("HTTP/1.1 200 Connection established\r\n\r\n"))
	if _, err := io.ReadFull(conn, answer); err != nil || !strings.HasPrefix(string(answer), "HTTP/1.1 200") {
		defer conn.Close()
		rest, _ := io.ReadAll(conn)
		return nil, fmt.Errorf("%s%s", answer, rest)
	}
	return conn, conn.SetDeadline(time.Time{})
}

// sendRaw sends standard input to HOST:PORT, and prints all that comes back.
func sendRaw(target string) error {
	conn, err := dial(target)
	if err != nil {
		return err
	}
	_, _ = io.Copy(conn, os.Stdin)
	_ = conn.(*net.TCPConn).CloseWrite()
	_, err = io.Copy(os.Stdout, conn)
	return err
}

func echoOverWebSocket(url string) error {
	config, err := websocket.NewConfig(url, "http://localhost/")
	if err != nil {
		return err
	}
	conn, err := dial(config.Location.Host)
	if err != nil {
		return err
	}
	if config.Location.Scheme == "wss" {
		conn = tls.Client(conn, &tls.Config{ServerName: config.Location.Hostname()})
	}
	socket, err := websocket.NewClient(config, conn)
	if err != nil {
		return err
	}
	return takeTurns(socket, socket)
}

// echoOverHTTP2 streams both ways in one request, as gRPC does.
func echoOverHTTP2(url string) error {
	body, send := io.Pipe()
	response, err := http.Post(url, "application/grpc", body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	defer send.Close()
	fmt.Println(response.Proto)
	return takeTurns(send, response.Body)
}

// takeTurns sends each line only once the one before has come back.
func takeTurns(to io.Writer, from io.Reader) error {
	lines := bufio.NewReader(from)
	for turn := range 3 {
		_, _ = fmt.Fprintln(to, "turn", turn)
		line, err := lines.ReadString('\n')
		if err != nil {
			return err
		}
		fmt.Print(line)
	}
	return nil
}
