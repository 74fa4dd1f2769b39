//go:build linux

// Command probe is what the tests and the benchmark of "dnsguard run" confine. It is a static
// program that reads no proxy variable. It prints "ok" or the error, and exits with 0 or 1.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const timeout = 30 * time.Second

var actions = map[string]func(args []string) error{
	"get":     get,
	"hello":   hello,
	"send":    send,
	"answer":  answer,
	"serve":   serve,
	"lookup":  func(args []string) error { return lookup(args[0]) },
	"socket":  openSocket,
	"reuse":   reuse,
	"type":    typeIn,
	"trace":   func(args []string) error { return unix.PtraceSeize(number(args[0])) },
	"signals": printSignals,
	"without": without,
	"pull":    pull,
	"push":    push,
	"churn":   churn,
}

func main() {
	if err := actions[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println("ok")
}

func number(s string) int {
	n, _ := strconv.Atoi(s)
	return n
}

// get prints the page at a URL.
func get(args []string) error {
	client := http.Client{Transport: new(http.Transport), Timeout: timeout}
	response, err := client.Get(args[0])
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(os.Stdout, response.Body); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return errors.New(response.Status)
}

// hello expects that word from the server at NETWORK ADDRESS.
func hello(args []string) error {
	conn, err := net.DialTimeout(args[0], args[1], timeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	return readHello(conn)
}

func readHello(r io.Reader) error {
	line, err := bufio.NewReader(r).ReadString('\n')
	if err == nil && line != "hello\n" {
		return fmt.Errorf("the server said %q", line)
	}
	return err
}

// send writes SIZE bytes to NETWORK ADDRESS, and waits for nothing.
func send(args []string) error {
	conn, err := net.DialTimeout(args[0], args[1], timeout)
	if err != nil {
		return err
	}
	_, err = conn.Write(make([]byte, number(args[2])))
	return err
}

// serve says hello to the clients of NETWORK ADDRESS, until its input ends.
func serve(args []string) error {
	listener, err := net.Listen(args[0], args[1])
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello\n")
			_ = conn.Close()
		}
	}()
	fmt.Println("serving")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// answer writes SIZE bytes to the first client of ADDRESS, and waits for nothing.
func answer(args []string) error {
	listener, err := net.Listen("tcp", args[0])
	if err != nil {
		return err
	}
	fmt.Println("serving")
	conn, err := listener.Accept()
	if err == nil {
		_, err = conn.Write(make([]byte, number(args[1])))
	}
	return err
}

func lookup(host string) error {
	addrs, err := net.LookupHost(host)
	fmt.Println(strings.Join(addrs, " "))
	return err
}

// openSocket makes a socket of FAMILY, TYPE and PROTOCOL, and sends nothing.
func openSocket(args []string) error {
	_, err := unix.Socket(number(args[0]), number(args[1]), number(args[2]))
	return err
}

// reuse points the inherited TCP socket FD at ADDRESS:PORT, and expects a hello.
func reuse(args []string) error {
	fd := number(args[0])
	unspecified := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&unspecified)), unsafe.Sizeof(unspecified)); errno != 0 {
		return errno
	}
	to, err := net.ResolveTCPAddr("tcp4", args[1])
	if err != nil {
		return err
	}
	if err := errors.Join(unix.SetNonblock(fd, false), unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte(to.IP.To4()), Port: to.Port})); err != nil {
		return err
	}
	return readHello(os.NewFile(uintptr(fd), "socket"))
}

// typeIn puts a blank into the input of the terminal.
func typeIn([]string) error {
	key := byte(' ')
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI, uintptr(unsafe.Pointer(&key))); errno != 0 {
		return errno
	}
	return nil
}

// printSignals numbers the signals that it gets, until SIGTERM.
func printSignals([]string) error { //nolint:unparam // Every probe has this signature.
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTERM)
	fmt.Println("waiting")
	for n := 1; ; n++ {
		sig := <-signals
		if sig == syscall.SIGTERM {
			return nil
		}
		fmt.Println(n, unix.SignalName(sig.(syscall.Signal)))
	}
}
