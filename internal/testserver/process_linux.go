package testserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// process is an [Instance] that runs as a child process.
type process struct {
	cmd        *exec.Cmd
	dir        string // holds the configuration and ports files; removed on exit
	clientURL  string
	monitorURL string

	exited chan struct{}
	output bytes.Buffer // the server's log; read only after exited is closed
}

func startProcess(binary string, opts *server.Options) (Instance, error) {
	dir, err := os.MkdirTemp("", "natstest-process-")
	if err != nil {
		return nil, err
	}
	configFile := filepath.Join(dir, "server.conf")
	if err := writeConfig(configFile, opts); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	p := &process{
		cmd:    exec.Command(binary, "--config", configFile, "--ports_file_dir", dir),
		dir:    dir,
		exited: make(chan struct{}),
	}
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		<-p.exited
		return nil, fmt.Errorf("%s: %w", BinaryVariable, err)
	}
	if opts.Port, err = p.waitForPorts(); err != nil {
		p.kill()
		return nil, fmt.Errorf("%s: %w; its output:\n%s", binary, err, &p.output)
	}
	return p, nil
}

// run starts the process, sends the result on started, and returns when the
// process has exited.
func (p *process) run(started chan<- error) {
	defer close(p.exited)
	defer os.RemoveAll(p.dir)
	// Pdeathsig kills the server if the test binary exits without cleanup. It is
	// tied to the starting thread, which must therefore outlive the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait() // The exit status after a signal differs between versions.
	}
}

// waitForPorts polls for the file that the server writes once all its listeners
// are open. It sets clientURL and monitorURL, and returns the client port.
func (p *process) waitForPorts() (int, error) {
	portsFile := filepath.Join(p.dir, fmt.Sprintf("%s_%d.ports", filepath.Base(p.cmd.Path), p.cmd.Process.Pid))
	for timeout := time.After(Timeout); ; {
		var ports server.Ports
		if data, err := os.ReadFile(portsFile); err == nil && json.Unmarshal(data, &ports) == nil {
			p.clientURL, p.monitorURL = ports.Nats[0], ports.Monitoring[0]
			u, err := url.Parse(p.clientURL)
			if err != nil {
				return 0, err
			}
			return strconv.Atoi(u.Port())
		}
		select {
		case <-p.exited:
			return 0, errors.New("exited before it was ready")
		case <-timeout:
			return 0, fmt.Errorf("not ready after %v", Timeout)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (p *process) ClientURL() string { return p.clientURL }

func (p *process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) RunLameDuck() { p.signalAndWait(syscall.SIGUSR2, Timeout+minLameDuckDuration) }

func (p *process) ShutDown() { p.signalAndWait(syscall.SIGINT, Timeout) }

// signalAndWait sends signal, and kills the process if it still runs after timeout.
func (p *process) signalAndWait(signal os.Signal, timeout time.Duration) {
	_ = p.cmd.Process.Signal(signal) // It fails only if the process has exited.
	select {
	case <-p.exited:
	case <-time.After(timeout):
		p.kill()
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *process) QueryClusterStatus() (ClusterStatus, error) {
	// Only the fields that every supported server version has.
	var varz struct {
		Name    string `json:"server_name"`
		Remotes int    `json:"remotes"`
	}
	var jsz struct {
		Meta struct {
			Leader   string
			Replicas []struct {
				Name             string
				Current, Offline bool
			}
		} `json:"meta_cluster"`
	}
	if err := errors.Join(p.queryMonitor("/varz", &varz), p.queryMonitor("/jsz", &jsz)); err != nil {
		return ClusterStatus{}, err
	}
	status := ClusterStatus{
		Name:          varz.Name,
		RemoteCount:   varz.Remotes,
		IsMetaLeader:  jsz.Meta.Leader == varz.Name,
		IsMetaCurrent: jsz.Meta.Leader != "",
		MetaPeers:     []string{varz.Name},
	}
	for _, replica := range jsz.Meta.Replicas {
		if replica.Current && !replica.Offline {
			status.MetaPeers = append(status.MetaPeers, replica.Name)
		}
	}
	return status, nil
}

// monitorClient uses no proxy, and keeps no idle connection whose goroutines
// would outlive a test.
var monitorClient = &http.Client{Timeout: Timeout, Transport: &http.Transport{DisableKeepAlives: true}}

func (p *process) queryMonitor(path string, result any) error {
	response, err := monitorClient.Get(p.monitorURL + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(result)
}
