package models

import "encoding/json"

const (
	maxReport = 16 << 10
	// maxTokens keeps a provider's nonsense from overflowing a day's sum.
	maxTokens = 1 << 32
	// bytesPerToken is for an estimate.
	bytesPerToken = 4
)

// meter finds the usage in a reply as it passes, in bounded memory. The reply may be one JSON value, or events that each have one.
// It looks only two objects deep, where providers report: what a model writes is deeper, or within a string.
type meter struct {
	depth             int
	inString, escaped bool
	// word is the start of the last string, while only a colon and spaces have followed it.
	word []byte
	// report is the usage that is being read, which ends back at reportDepth.
	report      []byte
	reportDepth int

	// most has the highest of each figure, since a stream's are running totals.
	most     Usage
	reported bool
	values   int64
}

func (m *meter) Write(data []byte) (int, error) {
	for _, b := range data {
		if m.report != nil && len(m.report) < maxReport {
			m.report = append(m.report, b)
		}
		if m.inString {
			m.inText(b)
		} else {
			m.between(b)
		}
	}
	return len(data), nil
}

func (m *meter) inText(b byte) {
	// No JSON string has a newline, so a lone quote in a stream's comment ends there.
	if m.inString = b != '\n' && (m.escaped || b != '"'); m.inString && len(m.word) <= len("usageMetadata") {
		m.word = append(m.word, b)
	}
	m.escaped = b == '\\' && !m.escaped
}

func (m *meter) between(b byte) {
	switch b {
	case ':', ' ', '\t', '\r', '\n':
		return
	case '"':
		m.inString = true
	case '{':
		if m.report == nil && m.depth <= 2 && (string(m.word) == "usage" || string(m.word) == "usageMetadata") {
			m.report, m.reportDepth = []byte{b}, m.depth
		}
		m.depth++
	case '}':
		if m.depth = max(m.depth-1, 0); m.depth == 0 {
			m.values++
		}
		if m.report != nil && m.depth == m.reportDepth {
			m.take(m.report)
			m.report = nil
		}
	}
	m.word = m.word[:0]
}

type cacheDetails struct {
	Cached int64 `json:"cached_tokens"`
}

// report has the fields of all styles. No name means two things.
type report struct {
	// Anthropic's input leaves out what it wrote to its cache and read from it. That of OpenAI's responses has all.
	Input        int64        `json:"input_tokens"`
	Output       int64        `json:"output_tokens"`
	CacheWritten int64        `json:"cache_creation_input_tokens"`
	CacheRead    int64        `json:"cache_read_input_tokens"`
	InputDetails cacheDetails `json:"input_tokens_details"`
	// OpenAI's completions and embeddings.
	Prompt        int64        `json:"prompt_tokens"`
	Completion    int64        `json:"completion_tokens"`
	PromptDetails cacheDetails `json:"prompt_tokens_details"`
	// Gemini's.
	PromptCount     int64 `json:"promptTokenCount"`
	ToolCount       int64 `json:"toolUsePromptTokenCount"`
	CandidatesCount int64 `json:"candidatesTokenCount"`
	ThoughtsCount   int64 `json:"thoughtsTokenCount"`
	CachedCount     int64 `json:"cachedContentTokenCount"`
}

func (m *meter) take(text []byte) {
	var r report
	if json.Unmarshal(text, &r) != nil {
		return
	}
	// Not a sum: some who imitate a provider report in two styles at once.
	raise := func(most *int64, figures ...int64) {
		for _, figure := range figures {
			*most = min(max(*most, figure), maxTokens)
		}
	}
	raise(&m.most.Input, r.Input+r.CacheWritten+r.CacheRead, r.Prompt, r.PromptCount+r.ToolCount)
	raise(&m.most.Output, r.Output, r.Completion, r.CandidatesCount+r.ThoughtsCount)
	raise(&m.most.Cached, r.CacheRead, r.InputDetails.Cached, r.PromptDetails.Cached, r.CachedCount)
	m.reported = m.most.Input+m.most.Output > 0
}

// total estimates what the provider has not said, or hanging up before the last event would be free.
func (m *meter) total(sent int64, whole bool) Usage {
	u := m.most
	if m.reported && whole {
		return u
	}
	if u.Output = max(u.Output, m.values); u.Input == 0 {
		u.Input = sent / bytesPerToken
	}
	return u
}
