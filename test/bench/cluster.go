//go:build linux

package main

import (
	"fmt"
	"net"
	"net/http"
	"path"
	"strings"
)

const apiAddr = "127.0.0.1:8001"

// chartPlugins are those of the chart's Corefile, beside the guard, prometheus and forward.
const chartPlugins = "errors\nhealth 127.0.0.1:9154\nready 127.0.0.1:9155\nkubernetes cluster.local {\nendpoint http://" + apiAddr + "\npods disabled\n}"

// serveCluster stands in for the API server of a cluster that never changes: byProfile's
// clients are its pods, with a namespace for each profile. No query waits for it.
func serveCluster() error {
	listener, err := net.Listen("tcp", apiAddr)
	if err != nil {
		return err
	}
	var namespaces, pods []string
	for p := range profiles {
		namespaces = append(namespaces, fmt.Sprintf(`{"metadata":{"name":"p%d"}}`, p))
		for c := range clientsPerProfile {
			pods = append(pods, fmt.Sprintf(`{"metadata":{"name":"agent-%[2]d","namespace":"p%[1]d","uid":"%[1]d-%[2]d","labels":{"role":"agent"}},`+
				`"status":{"phase":"Running","podIP":"127.1.%[1]d.%[2]d","podIPs":[{"ip":"127.1.%[1]d.%[2]d"}]}}`, p, 1+c))
		}
	}
	lists := map[string]struct {
		kind  string
		items []string
	}{"namespaces": {"Namespace", namespaces}, "pods": {"Pod", pods}, "services": {"Service", nil}, "endpointslices": {"EndpointSlice", nil}}
	handler := func(w http.ResponseWriter, r *http.Request) {
		list, known := lists[path.Base(r.URL.Path)]
		version := strings.TrimPrefix(strings.TrimPrefix(path.Dir(r.URL.Path), "/apis/"), "/api/")
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case !known, query.Has("sendInitialEvents"): // The client then lists.
			w.WriteHeader(http.StatusNotFound)
		case query.Has("watch"):
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			fmt.Fprintf(w, `{"apiVersion":%q,"kind":"%sList","metadata":{"resourceVersion":"1"},"items":[%s]}`, version, list.kind, strings.Join(list.items, ","))
		}
	}
	go func() { _ = http.Serve(listener, http.HandlerFunc(handler)) }()
	return nil
}
