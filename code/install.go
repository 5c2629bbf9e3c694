package code

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

// Each is a list of NAME=PACKAGE, or NAME if they are the same. As strings, they cost nothing at start-up.
const (
	pythonModules = `cv2=opencv-python PIL=pillow sklearn=scikit-learn skimage=scikit-image yaml=pyyaml bs4=beautifulsoup4
		dateutil=python-dateutil dotenv=python-dotenv docx=python-docx pptx=python-pptx fitz=pymupdf Crypto=pycryptodome
		OpenSSL=pyopenssl jwt=pyjwt serial=pyserial usb=pyusb magic=python-magic git=gitpython attr=attrs MySQLdb=mysqlclient
		psycopg2=psycopg2-binary google.protobuf=protobuf google=protobuf mpl_toolkits=matplotlib pkg_resources=setuptools
		Bio=biopython dns=dnspython zmq=pyzmq grpc=grpcio websocket=websocket-client slugify=python-slugify jose=python-jose
		pdfminer=pdfminer.six osgeo=gdal umap=umap-learn faiss=faiss-cpu nacl=pynacl OpenGL=pyopengl github=pygithub`
	pythonPrograms = `pytest black ruff mypy flake8 pylint isort poetry tox ipython jupyter uvicorn yt-dlp http=httpie`
	npmPrograms    = `tsc=typescript tsx ts-node eslint prettier pnpm yarn vite jest vitest esbuild bun`
	systemPrograms = `rg=ripgrep fd=fd-find convert=imagemagick magick=imagemagick pdftotext=poppler-utils pdftoppm=poppler-utils
		dot=graphviz ffprobe=ffmpeg node=nodejs pip=python3-pip pip3=python3-pip python=python-is-python3 psql=postgresql-client
		redis-cli=redis-tools dig=dnsutils nslookup=dnsutils ping=iputils-ping ip=iproute2 ss=iproute2 netstat=net-tools ps=procps
		nc=netcat-openbsd ssh=openssh-client java=default-jre-headless javac=default-jdk-headless go=golang cc=gcc xz=xz-utils
		7z=p7zip-full tesseract=tesseract-ocr soffice=libreoffice Rscript=r-base gs=ghostscript
		bash bc cargo clang cmake curl ffmpeg file g++ gcc gdb git jq less lsof make npm pandoc perl php python3 rsync ruby rustc
		socat sqlite3 strace tmux tree unzip wget xxd zip zstd`
)

// findPythonInstaller keeps the workspace off sys.path, where a project's ast.py would answer in our place.
const findPythonInstaller = findPython + `unset PYTHONPATH
exec "$python" -c 'import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1]); print(installer())' "$1"`

// isInstaller admits only the forms that our own probes print, since the user reads the answer as hutch's advice.
func isInstaller(answer string) bool {
	const (
		bare, quoted = `/[\w@%+=:,./-]*`, `'(/|[A-Z]:)[\pL\pN _@%+=:,./\\()-]*`
		program      = `(python|pypy)[\w.]*`
		python       = `(` + bare + program + `|` + quoted + program + `')`
	)
	return regexp.MustCompile(`^(` + python + ` -m pip install( --user)?( --break-system-packages)?` +
		`|uv pip install --python ` + python + `( --target (` + bare + `|` + quoted + `'))?` +
		`|(npm|bun) install|apt-get update && apt-get install -y|apk add)$`).MatchString(answer)
}

func packageOf(list, name string) string {
	for entry := range strings.FieldsSeq(list) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return cmp.Or(value, key)
		}
	}
	return ""
}

// lastMatch takes the last, since what was missed earlier may have been made up for.
func lastMatch(text, clue, pattern string) string {
	if !strings.Contains(text, clue) {
		return ""
	}
	all := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	if len(all) == 0 {
		return ""
	}
	return all[len(all)-1][1]
}

// missing reads what an error lacks: a package for Python or Node, or a program. The patterns admit nothing that a shell acts on.
func missing(text string) (python, npm, program string) {
	if module := lastMatch(text, "No module named", `(?m)No module named '?([A-Za-z][\w.]{0,80})'?\r?$`); module != "" {
		// With a dot, its package is there, and lacks only this part.
		if python = packageOf(pythonModules, module); python == "" && !strings.Contains(module, ".") {
			python = module
		}
		return python, "", ""
	}
	if npm = lastMatch(text, "Cannot find ", `Cannot find (?:module|package) ['"]((?:@\w[\w.-]{0,80}/)?\w[\w.-]{0,80})[/'"]`); npm != "" {
		return "", npm, ""
	}
	program = cmp.Or(
		lastMatch(text, "not found", `(?m)(?:^|: )(\w[\w.+-]{0,60}): (?:command )?not found$`),
		lastMatch(text, "_execute_child", `No such file or directory: '(\w[\w.+-]{0,60})'`),
	)
	return "", "", program
}

// adviseInstall asks the sandbox which installer it has, but only once something is missing.
func (i *Interpreter) adviseInstall(ctx context.Context, call Call, result *Result) {
	text := result.Stderr
	if result.Error != nil {
		text += "\n" + result.Error.String()
	}
	python, npm, program := missing(text)
	if result.Status == 0 {
		python, npm = "", "" // it was only a warning
	}
	ask := func(user, script string, args ...string) string {
		answer, _ := i.ask(ctx, hutch.Exec{Args: append([]string{"sh", "-c", script, "sh"}, args...), Dir: call.Dir, User: user})
		if answer = strings.TrimSpace(answer); len(answer) > 1000 || !isInstaller(answer) {
			return ""
		}
		return answer
	}
	var installer, name, system string
	if name = cmp.Or(python, packageOf(pythonPrograms, program)); name != "" {
		installer = ask(call.User, findPythonInstaller, pythonNotebook)
		system = "python3-pip"
	} else if name = cmp.Or(npm, packageOf(npmPrograms, program)); name != "" {
		installer = ask(call.User, `for tool in npm bun; do command -v $tool >/dev/null && echo $tool install && break; done`)
		if system = "npm"; installer != "" && program != "" {
			installer += " -g"
		}
	} else if system = packageOf(systemPrograms, program); system == "" {
		return // more likely a typing error than a package
	}
	if installer != "" {
		result.Install = installer + " " + name
		return
	}
	if name != "" {
		result.Notices = append(result.Notices, "the package "+name+" is missing, and so is "+system+", which installs it")
	}
	const findSystem = `if true 2>/dev/null >>/var/lib/dpkg/status; then echo 'apt-get update && apt-get install -y'
elif true 2>/dev/null >>/etc/apk/world; then echo apk add; fi`
	if installer = ask(call.User, findSystem); installer == "" {
		if installer = ask("root", findSystem); installer == "" {
			result.Notices = append(result.Notices, system+" cannot be installed from inside; the user can add it to the host or the image")
			return
		}
		result.Notices = append(result.Notices, "installing needs root: `hutch code "+hint.ShellWord(i.sandbox)+" --user root`")
	}
	if strings.HasPrefix(installer, "apk") {
		system = strings.Replace(system, "python3-", "py3-", 1)
	}
	result.Install = installer + " " + system
}
