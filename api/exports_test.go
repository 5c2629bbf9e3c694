package api_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// A package that others can import, and that exports anything, needs a listing of its own.
func TestExportsStay(t *testing.T) {
	for path := range strings.FieldsSeq(goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "../...")) {
		if isInternal(path) {
			continue
		}
		p, err := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
			return os.Open(goList(t, "-export", "-f", "{{.Export}}", path))
		}).Import(path)
		testkit.Check(t, err)
		if lines := (exports{t, p}).describe(); len(lines) > 0 || path == testkit.Module {
			keeps(t, p.Name()+".txt", lines)
		}
	}
}

func goList(t *testing.T, args ...string) string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	testkit.Check(t, err)
	return strings.TrimSpace(string(out))
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// exports describes a package with a line for each thing that a caller can depend on.
type exports struct {
	t *testing.T
	p *types.Package
}

func (e exports) describe() (lines []string) {
	for _, name := range e.p.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch object := e.p.Scope().Lookup(name).(type) {
		case *types.Const:
			lines = append(lines, fmt.Sprintf("const %s %s = %s", name, e.spell(object.Type()), object.Val().ExactString()))
		case *types.Var:
			lines = append(lines, "var "+name+" "+e.spell(object.Type()))
		case *types.Func:
			lines = append(lines, "func "+name+e.signature(object.Signature()))
		case *types.TypeName:
			lines = append(lines, e.describeType(object)...)
		}
	}
	return lines
}

func (e exports) describeType(object *types.TypeName) (lines []string) {
	name, typ := object.Name(), object.Type()
	if object.IsAlias() {
		return []string{"type " + name + " = " + e.spell(types.Unalias(typ))}
	}
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if f := method.Obj().(*types.Func); f.Exported() {
			lines = append(lines, fmt.Sprintf("func (%s) %s%s", e.spell(f.Signature().Recv().Type()), f.Name(), e.signature(f.Signature())))
		}
	}
	fields, is := typ.Underlying().(*types.Struct)
	if !is {
		return append(lines, "type "+name+" "+e.spell(typ.Underlying()))
	}
	for i := range fields.NumFields() {
		field := fields.Field(i)
		label := field.Name()
		if field.Embedded() {
			label = "embedded"
		} else if !field.Exported() {
			continue
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("type %s struct, %s %s %s", name, label, e.spell(field.Type()), fields.Tag(i))))
	}
	return append(lines, "type "+name+" struct")
}

// signature has no names, which are free to change.
func (e exports) signature(s *types.Signature) string {
	list := func(tuple *types.Tuple, variadic bool) string {
		var words []string
		for v := range tuple.Variables() {
			words = append(words, e.spell(v.Type()))
		}
		if last := len(words) - 1; variadic {
			words[last] = "..." + strings.TrimPrefix(words[last], "[]")
		}
		return strings.Join(words, ", ")
	}
	results := list(s.Results(), false)
	if s.Results().Len() > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("(" + list(s.Params(), s.Variadic()) + ") " + results)
}

// spell also refuses a type that a caller could not import.
func (e exports) spell(typ types.Type) string {
	if s, is := typ.(*types.Signature); is {
		return "func" + e.signature(s)
	}
	return types.TypeString(typ, func(p *types.Package) string {
		if isInternal(p.Path()) {
			e.t.Errorf("package %s shows the internal type %s", e.p.Name(), typ)
		}
		if p == e.p {
			return ""
		}
		return p.Name()
	})
}
