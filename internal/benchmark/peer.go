package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log"
	"os"
	"time"
)

// peerSpec configures the process that a sample connects to.
type peerSpec struct {
	Server bool // the real server, instead of mockServer
	// Traffic is what command.Send replays or adds to the stream.
	Traffic   traffic
	Transport transport     // of mockServer
	RoundTrip time.Duration // added between the client and the real server

	JetStream     bool
	Consumers     int  // zero means one
	AckAll        bool // the consumers' policy, instead of explicit acks
	MaxAckPending int  // zero for the server's default, and -1 for no limit
}

// command is a sample's request to its peer. Commands use a pipe, so that they
// cost every side the same, and are executed in order.
type command struct {
	Send        int  // replay this many messages, or add them to the stream
	Keys        int  // put this many keys in the bucket
	ObjectSize  int  // put an object of this size, unless zero
	WaitForAcks bool // wait until the first consumer has no ack pending
	Count       bool // respond with counts
}

// counts is a snapshot of a peer's counters.
type counts struct {
	Published     int // by mockServer's latest client, or into the stream
	Subscriptions int // of mockServer's latest client
	AckFloor      int // the first consumer's, as a stream sequence
	ObjectBytes   int // the sum of the objects' sizes
	Puts          int
}

// endpoint is where a peer listens.
type endpoint struct {
	URL         string
	Certificate []byte // DER, if the peer requires TLS

	onReconnect  func() // nil if the workload expects none
	ignoreErrors bool   // the connection's asynchronous errors do not end the sample
}

func (e endpoint) tlsConfig() *tls.Config {
	if e.Certificate == nil {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(e.Certificate)))
	return &tls.Config{RootCAs: roots}
}

func (e endpoint) handleReconnect() {
	if e.onReconnect == nil {
		log.Fatal("unexpected reconnect during the sample")
	}
	e.onReconnect()
}

func (e endpoint) handleError(err error) {
	if !e.ignoreErrors {
		exitOnError(err)
	}
}

// peer is a sample's handle on its peer's process, for one goroutine to use.
type peer struct {
	endpoint
	commands  *json.Encoder
	responses *json.Decoder
}

// runningPeers keeps every peer's pipes reachable. Collecting them would close
// them, and the peer would exit.
var runningPeers []*peer

// start starts the peer, which exits when this process does.
func (spec peerSpec) start() *peer {
	cmd := newChildCommand(peerEnvVar, spec)
	cmd.Stderr = os.Stderr
	p := &peer{commands: json.NewEncoder(must(cmd.StdinPipe())), responses: json.NewDecoder(must(cmd.StdoutPipe()))}
	exitOnError(cmd.Start())
	exitOnError(p.responses.Decode(&p.endpoint))
	runningPeers = append(runningPeers, p)
	return p
}

// startJetStream starts the real server with a stream for t.
func (spec peerSpec) startJetStream(t traffic) *peer {
	spec.Server, spec.JetStream, spec.Traffic = true, true, t
	return spec.start()
}

// send returns without waiting for the messages to be sent.
func (p *peer) send(n int) { exitOnError(p.commands.Encode(command{Send: n})) }

// execute sends c, and returns the counts after the peer has executed it.
func (p *peer) execute(c command) counts {
	c.Count = true
	exitOnError(p.commands.Encode(c))
	var response counts
	exitOnError(p.responses.Decode(&response))
	return response
}

func (p *peer) counts() counts { return p.execute(command{}) }

// peerBackend is the server within a peer's process.
type peerBackend interface {
	execute(command)
	counts() counts
	close()
}

// run is the main function of the peer's process.
func (spec peerSpec) run() {
	startBackend := startMockServer
	if spec.Server {
		startBackend = startRealServer
	}
	backend, e := startBackend(spec)
	defer backend.close()
	commands, responses := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	exitOnError(responses.Encode(e))
	for {
		var c command
		if commands.Decode(&c) != nil {
			return // the sample has exited
		}
		backend.execute(c)
		if c.Count {
			exitOnError(responses.Encode(backend.counts()))
		}
	}
}
