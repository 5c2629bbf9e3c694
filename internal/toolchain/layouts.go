package toolchain

// Variables name where a toolchain is installed, or which version of it to use. They pass inside.
var Variables = []string{
	"GOROOT", "JAVA_HOME", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "DOTNET_ROOT", "ANDROID_HOME",
	"RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION",
	"NVM_DIR", "NVM_BIN", "VOLTA_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR",
	"CONDA_PREFIX", "CONDA_DEFAULT_ENV", "VIRTUAL_ENV", "HOMEBREW_PREFIX", "TERMINFO", "LOCALE_ARCHIVE",
}

// installVariables are the Variables that name an installation, which need not be on PATH.
var installVariables = []string{"GOROOT", "JAVA_HOME", "DOTNET_ROOT", "CONDA_PREFIX", "VIRTUAL_ENV"}

// wholeInstallMarks show that the parent of a bin folder holds one toolchain
// and nothing else, so that all of it can be shared.
var wholeInstallMarks = []string{
	"conda-meta", "pyvenv.cfg", "pkg/tool", "lib/modules", "lib/jrt-fs.jar", "lib/rustlib",
	"libexec/pyenv", "libexec/rbenv", "libexec/nodenv", "bin/m2.conf", "bin/flutter", "bin/gcloud", "cmd/git.exe",
}

// programFolders are shared from the parent of any other bin folder, which may
// be a whole other project.
var programFolders = []string{"bin", "lib", "lib64", "libexec", "include", "share"}

// managerFolders are what a version manager or a package manager needs beside
// its programs, by a name that marks it.
var managerFolders = map[string][]string{
	"installs":  {"installs", "plugins"},                                               // asdf, mise
	"bin/volta": {"tools"},                                                             // Volta
	"Cellar":    {"Cellar", "opt", "Homebrew", "etc/ca-certificates", "etc/openssl@3"}, // Homebrew
}

// homeFolders belong to a program on PATH, though no link leads to them. They
// are relative to the home, unless the variable moves them.
var homeFolders = []struct{ program, variable, path string }{
	{"rustup", "RUSTUP_HOME", ".rustup"},
	{"uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"},
	{"asdf", "", ".tool-versions"},
	{"", "TERMINFO", ".terminfo"},
}

// credentialFiles may sit in an installation, and are hidden there.
var credentialFiles = []string{
	".condarc", "condarc", ".mambarc", "conda-meta/state", "etc/npmrc", ".npmrc", "pip.conf", ".pypirc", ".netrc",
	"credentials", "credentials.toml", "conf/settings.xml", "auth.json", ".env", ".git/config",
	"condarc.d", "etc/conda/activate.d/env_vars.sh",
}

// nestedInstalls hold further installations, each with credentialFiles of its own: conda's and pyenv's.
var nestedInstalls = []string{"envs", "versions"}

// installTargets send `go install` and `cargo install` elsewhere when their
// usual folder is the host's, and so read-only.
var installTargets = []struct{ hostBin, variable, value string }{
	{"go/bin", "GOBIN", InstallRoot + "/bin"},
	{".cargo/bin", "CARGO_INSTALL_ROOT", InstallRoot},
}

// InstallRoot is the folder of the private home whose bin is added to PATH.
const InstallRoot = ".local/hutch"
