package run

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// terminal is the user's interactive shell, in a tmux server of the test's own.
type terminal struct {
	*testing.T
	host *host
	tmux string
}

const prompt = "outer$"

func (h *host) newTerminal(t *testing.T) *terminal {
	t.Helper()
	rig.Need(t, "tmux")
	term := &terminal{T: t, host: h, tmux: "tmux -f /dev/null -S " + sites.OpenDir(t) + "/tmux "}
	server := rig.Spawn(t, h.command("exec "+term.tmux+"-D"))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(term.screen())
			for _, pid := range term.processes() {
				t.Log("process", pid, "is in state", state(pid))
			}
		}
		server.Stop(t)
	})
	rig.Eventually(t, "tmux", func() bool {
		return h.sh(t, term.tmux+"-N new-session -d -x 150 -y 40 env PS1='"+prompt+" ' bash --norc").Code == 0
	})
	term.awaitPrompt()
	return term
}

func (term *terminal) do(command string) string {
	term.Helper()
	return term.host.sh(term.T, term.tmux+command).want(0).Stdout
}

func (term *terminal) screen() string { return term.do("capture-pane -p") }

func (term *terminal) enter(line string) {
	term.host.sh(term.T, term.tmux+`send-keys -l "$LINE" ';' send-keys Enter`, "LINE="+line).want(0)
}

func (term *terminal) await(text string) {
	term.Helper()
	rig.Eventually(term.T, "the screen to show "+text, func() bool { return strings.Contains(term.screen(), text) })
}

func (term *terminal) awaitPrompt() {
	term.Helper()
	rig.Eventually(term.T, "the prompt", func() bool { return strings.HasSuffix(strings.TrimSpace(term.screen()), prompt) })
}

// processes returns those that the shell has started.
func (term *terminal) processes() []int {
	pid, _ := strconv.Atoi(strings.TrimSpace(term.do("display -p '#{pane_pid}'")))
	return descendants(pid)
}

// fullScreen shows its size and counts its Ctrl-Cs. On z it suspends its group, as editors do.
const fullScreen = `import curses, os, signal
def main(screen):
    interrupts, keys = [], ""
    signal.signal(signal.SIGINT, lambda *_: interrupts.append(1))
    screen.timeout(50)
    while True:
        screen.erase()
        screen.addstr("size %dx%d, interrupts %d, keys [%s]" % (*screen.getmaxyx(), len(interrupts), keys))
        key = screen.getch()
        if key == ord("q"):
            return
        if key == ord("z"):
            os.kill(0, signal.SIGTSTP)
        elif ord("a") <= key < ord("z"):
            keys += chr(key)
curses.wrapper(main)
`

func TestInATerminal(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "python3")
	rig.WriteFile(t, h.home, "screen.py", fullScreen)

	for name, line := range map[string]string{
		"a full-screen program": "dnsguard run -- python3 screen.py",
		"the same in a script":  "sh -c 'trap : INT; dnsguard run -- python3 screen.py; true'",
	} {
		t.Run(name, func(t *testing.T) {
			term := h.newTerminal(t)
			term.enter(line)
			term.await("size 40x150, interrupts 0")
			term.do("resize-window -x 100 -y 30")
			term.await("size 30x100")
			term.do("send-keys C-c")
			term.await("interrupts 1,")
			keys := ""
			for _, suspend := range []string{"C-z", "z", "C-z"} {
				term.do("send-keys " + suspend)
				rig.Eventually(t, "the job to stop", func() bool {
					all := term.processes()
					guard, command := state(all[len(all)-3]), state(all[len(all)-1])
					return guard == "T" && command == "T"
				})
				// A script stops before the program has left the screen, which then takes the first prompt with it.
				term.enter("")
				term.awaitPrompt()
				h.sh(t, "dnsguard allow ok.example").want(1, "suspended")
				term.enter("fg")
				term.await("keys [" + keys + "]")
				term.do("send-keys a")
				keys += "a"
				term.await("interrupts 1, keys [" + keys + "]")
			}
			term.do("send-keys q")
			term.awaitPrompt()
			term.enter("echo status $?")
			term.await("status 0")
		})
	}

	t.Run("the guard goes on when the command alone is continued or killed", func(t *testing.T) {
		term := h.newTerminal(t)
		term.enter(`dnsguard run -- sh -c 'echo round$((1+1)); exec sleep 600'`)
		term.await("round2")
		all := term.processes()
		guard, command := all[0], all[len(all)-1]
		_ = syscall.Kill(command, syscall.SIGSTOP)
		term.await("Stopped")
		_ = syscall.Kill(command, syscall.SIGCONT)
		rig.Eventually(t, "the guard to continue", func() bool { return state(guard) != "T" })
		h.sh(t, "dnsguard allow ok.example").want(0)

		term.enter("clear; fg")
		rig.Eventually(t, "the job to be in the foreground", func() bool { return !strings.Contains(term.screen(), "Stopped") })
		term.await("sleep 600")
		term.do("send-keys C-z")
		term.await("Stopped")
		_ = syscall.Kill(command, syscall.SIGKILL)
		rig.Eventually(t, "the guard to end", func() bool { return isDead(guard) })
	})

	t.Run("Ctrl-C ends the command, and the loop around it", func(t *testing.T) {
		term := h.newTerminal(t)
		term.enter(`bash -c 'for i in 1 2; do dnsguard run -- sh -c "echo round $i; exec sleep 600"; done'`)
		term.await("round 1")
		term.do("send-keys C-c")
		term.awaitPrompt()
		term.enter("echo status $?")
		term.await("status 130")
	})

	t.Run("a shell inside has job control, and gives the terminal back", func(t *testing.T) {
		term := h.newTerminal(t)
		term.enter(`sh -c 'dnsguard run -- env PS1=inner: bash --norc; echo left with $?; read word; echo read $word'`)
		term.await("\ninner:")
		term.enter("sh -c 'echo sleep$((1+1)); exec sleep 600'")
		term.await("sleep2")
		term.do("send-keys C-z")
		term.await("Stopped")
		term.enter("disown %1; exit 3")
		term.await("left with 3")
		term.enter("again")
		term.await("read again")
	})

	t.Run("the command cannot type into the terminal", func(t *testing.T) {
		term := h.newTerminal(t)
		term.enter("dnsguard run -- probe type")
		term.await("operation not permitted")
	})

	t.Run("one key in watch allows a host", func(t *testing.T) {
		s := h.startShell(t, "-allow ssh.example -rule 'allow_private db.corp.example:443 10.9.0.0/24'")
		s.do(t, "probe get https://ok.example/").want(1)
		term := h.newTerminal(t)
		term.enter(fmt.Sprint("dnsguard watch -id ", s.id))
		term.await("[1] allow ok.example\n")

		// None of these gets a key. The last name would set the terminal's title.
		s.do(t, "probe hello tcp db.corp.example:7000; probe hello tcp 10.9.0.6:7000; probe hello tcp 93.184.216.77:7000; dig +short '\\027]2\\;taken\\007.example'")
		s.do(t, "probe get https://other.example/").want(1)
		term.await("[2] allow other.example\n")
		if screen := term.screen(); strings.Contains(screen, "[3]") || !strings.Contains(screen, "taken") || !strings.Contains(screen, "db.corp.example:7000") {
			t.Error("the screen is wrong")
		}
		if strings.Contains(term.do("display -p '#{pane_title}'"), "taken") {
			t.Error("a name reached the terminal as a command")
		}
		term.do("send-keys S-Up") // which the terminal spells with a 1 and a 2
		term.await("[2]")
		term.do("send-keys 1")
		term.await("Allowed ok.example")
		s.do(t, "probe get https://ok.example/").want(0)
		s.do(t, "probe get https://other.example/").want(1)
		term.do("send-keys q")
		term.awaitPrompt()

		for kind, want := range map[string]bool{"xterm": true, "dumb": false} {
			term.enter(fmt.Sprint("clear; TERM=", kind, " dnsguard watch -id ", s.id))
			term.await("[1] allow other.example\n")
			if got := strings.Contains(term.do("capture-pane -e -p"), "\x1b["); got != want {
				t.Errorf("TERM=%s: colour is %v", kind, got)
			}
			term.do("send-keys q")
			term.awaitPrompt()
			term.enter("clear")
			rig.Eventually(t, "an empty screen", func() bool { return strings.TrimSpace(term.screen()) == prompt })
		}
	})
}
