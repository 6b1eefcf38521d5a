// Package natstest runs real NATS servers inside a test, and breaks them on
// request.
//
// [Connect] gives a test a connection to a private server in one line.
//
// [Run] starts one server and [RunCluster] three. Both listen on random
// loopback ports, log nothing and install no signal handlers. A [Server] can be
// stopped, restarted or put in lame duck mode, and a [Link] between a client and
// its server can be cut, stalled, throttled or black-holed.
//
// With [InProcess] a server opens no port, and can run under testing/synctest.
//
// Whatever takes a [testing.TB] is closed when that test ends.
package natstest
