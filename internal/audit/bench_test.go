package audit

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"
	"unsafe"
)

func manyHosts(n int) []string {
	hosts := make([]string, n)
	for i := range hosts {
		hosts[i] = "host-" + strconv.Itoa(i) + ".example.com"
	}
	return hosts
}

func BenchmarkRepeat(b *testing.B) {
	for _, kinds := range []int{1000, 200_000} {
		b.Run(fmt.Sprintf("kinds=%d", kinds), func(b *testing.B) {
			l, hosts, now := mustOpen(b, Config{Path: os.DevNull}), manyHosts(kinds), time.Now()
			d := allowed("")
			for i := range 2 * kinds {
				d.Host = hosts[i%kinds]
				l.Record(d, now)
			}
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				d := allowed("")
				for i := rand.IntN(kinds); pb.Next(); i++ {
					if i == kinds {
						i = 0
					}
					d.Host = hosts[i]
					l.Record(d, now)
				}
			})
		})
	}
}

// BenchmarkFirst covers the whole way to a file. With -cpu 1 that is all the processor time.
func BenchmarkFirst(b *testing.B) {
	for _, key := range [][]byte{nil, testKey} {
		b.Run(fmt.Sprintf("chained=%t", key != nil), func(b *testing.B) {
			l, d, now := mustOpen(b, Config{Path: tempPath(b), Key: key}), allowed(""), time.Now()
			name := make([]byte, 0, 64)
			b.ReportAllocs()
			b.ResetTimer()
			for i := range b.N {
				name = append(strconv.AppendInt(name[:0], int64(i), 36), ".example.com"...)
				d.Host = unsafe.String(&name[0], len(name))
				if i%64 == 0 {
					now = time.Now()
				}
				l.Record(d, now)
			}
			mustClose(b, l)
			b.ReportMetric(float64(l.outputs.Dropped()), "dropped")
		})
	}
}

// BenchmarkPaced makes 300,000 new kinds a second from a loop that never sleeps,
// as a flooded server does. With -cpu 1 the writer has to win its turns from that loop.
func BenchmarkPaced(b *testing.B) {
	const every = time.Second / 300_000
	l, d := mustOpen(b, Config{Path: tempPath(b), Key: testKey}), allowed("")
	name, start := make([]byte, 0, 64), time.Now()
	for i := range b.N {
		name = append(strconv.AppendInt(name[:0], int64(i), 36), ".example.com"...)
		d.Host = unsafe.String(&name[0], len(name))
		now := time.Now()
		for now.Sub(start) < time.Duration(i)*every {
			now = time.Now()
		}
		l.Record(d, now)
	}
	mustClose(b, l)
	b.ReportMetric(float64(l.outputs.Dropped()), "dropped")
}
