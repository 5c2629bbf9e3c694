package ssh

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/hutch/hutch/internal/hint"
)

// A name cannot pass for an option, and means nothing to the shell that runs a ProxyCommand with it.
var (
	namePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`) })
	keyPattern  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,199}$`) })
)

// target is where to log in. port is "" for ssh's own default.
type target struct{ host, user, port string }

// parse only checks HOST-PATH, which is the keeper's to share.
func parse(argument string) (target, error) {
	refuse := func(format, part string) (target, error) {
		return target{}, hint.Wrap(fmt.Errorf(format, part),
			"write it as firecracker:VM-ID:HOST-PATH[:SSH-USER[:SSH-PORT]], like firecracker:172.16.0.2:/src/app:ubuntu:22",
			"for an IPv6 address, use an alias from ~/.ssh/config")
	}
	fields := strings.Split(argument, ":")
	if len(fields) < 2 || len(fields) > 4 {
		return refuse("%.200q does not have two to four parts", argument)
	}
	to := target{host: fields[0], user: "root"}
	if !namePattern().MatchString(to.host) {
		return refuse("%.80q is no host name, address or ssh alias", to.host)
	}
	if path := fields[1]; !strings.HasPrefix(path, "/") || strings.ContainsFunc(path, unicode.IsControl) {
		return refuse("%.200q is no absolute path", path)
	}
	if len(fields) > 2 && (fields[2] != "" || len(fields) == 3) {
		if to.user = fields[2]; !namePattern().MatchString(to.user) {
			return refuse("%.80q is no user's name", to.user)
		}
	}
	if len(fields) > 3 {
		port, err := strconv.ParseUint(fields[3], 10, 16)
		if err != nil || port == 0 {
			return refuse("%.80q is no port", fields[3])
		}
		to.port = strconv.FormatUint(port, 10)
	}
	return to, nil
}

// argument is one that parse takes back.
func (to target) argument() string {
	return strings.TrimSuffix(to.host+":/:"+to.user+":"+to.port, ":")
}

// forced wins over the user's config, since ssh takes the first value that it meets.
var forced = []string{
	"BatchMode=yes", "StrictHostKeyChecking=yes", "NoHostAuthenticationForLocalhost=no", "UpdateHostKeys=no",
	"ClearAllForwardings=yes", "Tunnel=no", "ControlMaster=no", "ControlPath=none", "PermitLocalCommand=no", "RemoteCommand=none",
	"ConnectTimeout=30", "ConnectionAttempts=1", "ServerAliveInterval=15", "ServerAliveCountMax=4",
	// Below this, ssh does not say that a connection has timed out.
	"LogLevel=INFO",
}

// args gives the machine no terminal, agent, display or Kerberos ticket.
func (to target) args(command string) []string {
	args := []string{"-T", "-a", "-x", "-k", "-e", "none"}
	for _, option := range forced {
		args = append(args, "-o", option)
	}
	if to.port != "" {
		args = append(args, "-p", to.port)
	}
	return append(args, "-l", to.user, "--", to.host, command)
}

// rootShell reads its script from stdin, so the login shell, which may be any, has nothing to interpret.
func (to target) rootShell() string {
	if to.user == "root" {
		return "exec sh"
	}
	return "exec sudo -n sh"
}

// byHand is the command with which the user would log in.
func (to target) byHand() string {
	if to.port == "" {
		return "ssh " + to.user + "@" + to.host
	}
	return "ssh -p " + to.port + " " + to.user + "@" + to.host
}
