package job

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"

	"github.com/millrace-sync/millrace/engine/internal/suggest"
)

const (
	maxChannels = 1024
	// ratedChannels serve a job that gives a rate and no number of channels.
	ratedChannels = 4

	defaultQueueBytes     = 4 << 20
	defaultReportInterval = 10 * time.Second
)

// The keys of a layer. The last two come only from the file.
const (
	keyChannels       = "channels"
	keyBytes          = "bytes_per_second"
	keyRecords        = "records_per_second"
	keyQueue          = "queue_bytes"
	keyErrorRecords   = "error_records"
	keyErrorFraction  = "error_fraction"
	keyDryRun         = "dry_run"
	keyReportInterval = "report_interval"
	keyResume         = "resume"
	keyRestart        = "restart"
	keyChannelBytes   = "channel_" + keyBytes
	keyChannelRecords = "channel_" + keyRecords
)

// layer holds the job-wide settings of one origin, already checked.
type layer map[string]any

// settingReaders has the settings that the environment and flags can give.
func settingReaders() map[string]func(node) any {
	return map[string]func(node) any{
		keyChannels:       func(n node) any { return n.integer(1, 1, maxChannels) },
		keyBytes:          func(n node) any { return byteRate(n) },
		keyRecords:        func(n node) any { return rate(n) },
		keyQueue:          func(n node) any { return n.size() },
		keyErrorRecords:   func(n node) any { return errorRecords(n) },
		keyErrorFraction:  func(n node) any { return errorFraction(n) },
		keyDryRun:         func(n node) any { return n.boolean(false) },
		keyResume:         func(n node) any { return n.boolean(false) },
		keyRestart:        func(n node) any { return n.boolean(false) },
		keyReportInterval: func(n node) any { return n.duration() },
	}
}

const settingPrefix = "MILLRACE_"

// isSettingVariable reports whether an entry of the environment gives a setting.
func isSettingVariable(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	key, ok := strings.CutPrefix(name, settingPrefix)
	return ok && settingReaders()[strings.ToLower(key)] != nil
}

// rate returns 0, which is no limit, for DataX's -1 too.
func rate(n node) float64 { return max(0, n.number()) }

func byteRate(n node) float64 {
	if n.blank() || looseNumber.MatchString(n.trimmed()) {
		return rate(n)
	}
	return float64(n.size())
}

func errorRecords(n node) int64 { return n.integer(0, 0, math.MaxInt64) }

func errorFraction(n node) float64 {
	x := n.number()
	if x < 0 || x > 1 {
		n.refuse("a fraction from 0 to 1 (0.02 is 2%)")
	}
	return x
}

// applySettings layers the defaults, the file, the environment and the flags.
func (l *loader) applySettings(spec *Spec, file layer) {
	defaults := layer{keyChannels: 1, keyQueue: defaultQueueBytes, keyReportInterval: defaultReportInterval}
	environment, flags := layer{}, layer{}
	readers := settingReaders()
	keys := slices.Sorted(maps.Keys(readers))
	for _, key := range keys {
		name := settingPrefix + strings.ToUpper(key)
		// A restart left in the environment would undo every later resume.
		if text, _ := lookupEnv(l.opts.Environ, name); strings.TrimSpace(text) != "" && key != keyRestart {
			environment[key] = readers[key](l.root("environment variable "+name, text))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.opts.Overrides)) {
		n := l.root("setting "+key+" from the command line", fmt.Sprint(l.opts.Overrides[key]))
		if read := readers[key]; read == nil {
			n.fail("there is no such setting%s", suggest.Hint(key, keys))
		} else if !n.blank() {
			flags[key] = read(n)
		}
	}

	k := koanf.New(".")
	for _, next := range []layer{defaults, file, environment, flags} {
		// The two error limits are one setting: a layer that has either replaces both.
		if next[keyErrorRecords] != nil || next[keyErrorFraction] != nil {
			k.Delete(keyErrorRecords)
			k.Delete(keyErrorFraction)
		}
		if err := k.Load(confmap.Provider(next, ""), nil); err != nil {
			l.fail("settings", err.Error())
		}
	}
	channels := k.Int(keyChannels)
	jobRate := func(key, channelKey string) float64 {
		if k.Exists(key) {
			return k.Float64(key)
		}
		return k.Float64(channelKey) * float64(channels)
	}
	spec.Speed = Speed{
		Channels:         channels,
		BytesPerSecond:   jobRate(keyBytes, keyChannelBytes),
		RecordsPerSecond: jobRate(keyRecords, keyChannelRecords),
		QueueBytes:       k.Int(keyQueue),
	}
	if k.Exists(keyErrorRecords) {
		spec.ErrorLimit.Records = new(k.Int64(keyErrorRecords))
	} else if k.Exists(keyErrorFraction) {
		spec.ErrorLimit.Fraction = new(k.Float64(keyErrorFraction))
	}
	spec.DryRun, spec.ReportInterval = k.Bool(keyDryRun), k.Duration(keyReportInterval)
	spec.Progress.Restart = k.Bool(keyRestart)
	spec.Progress.Resume = k.Bool(keyResume) || spec.Progress.Restart
}

// fileSettings reads the setting and core objects, which both JSON formats share.
func fileSettings(setting, core node) layer {
	transport, container := core.get("transport"), core.get("container")
	channel := transport.get("channel")
	file := speedSettings(setting.get("speed"), channel.get("speed"))

	limit := setting.get("errorLimit")
	records, fraction := limit.get("record"), limit.get("percentage")
	if !fraction.blank() {
		file[keyErrorFraction] = errorFraction(fraction)
	}
	if !records.blank() {
		file[keyErrorRecords] = errorRecords(records)
		fraction.overruled("record wins")
	}
	file[keyDryRun] = setting.get("dryRun").boolean(false)
	if size := channel.get("byteCapacity").size(); size > 0 {
		file[keyQueue] = size
	}
	if ms := container.get("job").get("reportInterval").integer(0, 0, math.MaxInt32); ms > 0 {
		file[keyReportInterval] = time.Duration(ms) * time.Millisecond
	}

	setting.idle("executeMode", "jvmOption")
	core.idle("dataXServer")
	channel.idle("capacity", "flowControlInterval", "class")
	transport.get("exchanger").idle("bufferSize", "class")
	container.idle("trace")
	container.get("job").idle("sleepInterval")
	container.get("taskGroup").idle("channel", "sleepInterval", "reportInterval")
	container.get("task").get("failOver").idle("maxRetryTimes", "retryIntervalInMSec", "maxWaitInMSec")
	core.get("statistics").get("collector").get("plugin").idle("maxDirtyNumber", "taskClass")
	return file
}

func speedSettings(speed, perChannel node) layer {
	speed.idle("dmu")
	count := speed.either("channel", "concurrent")
	bytes, records := byteRate(speed.get("byte")), rate(speed.get("record"))
	if mbps := speed.get("mbps"); !speed.get("throttle").boolean(false) {
		mbps.overruled("throttle is not true")
	} else if limit := rate(mbps) * (1 << 20); limit > 0 && (bytes == 0 || limit < bytes) {
		bytes = limit
	}
	channelBytes, channelRecords := byteRate(perChannel.get("byte")), rate(perChannel.get("record"))

	file := layer{keyChannelBytes: channelBytes, keyChannelRecords: channelRecords}
	// fit is how many channels at their own limit make up the job's.
	fit := math.Inf(1)
	for key, limits := range map[string][2]float64{keyBytes: {bytes, channelBytes}, keyRecords: {records, channelRecords}} {
		if job, channel := limits[0], limits[1]; job > 0 {
			file[key], file[keyChannels] = job, ratedChannels
			if channel > 0 {
				fit = min(fit, max(1, math.Floor(job/channel)))
			}
		}
	}
	var channels int64
	if count.number() > 0 {
		channels = count.integer(1, 1, maxChannels)
		file[keyChannels] = channels
	}
	if !math.IsInf(fit, 1) {
		if fit > maxChannels {
			speed.fail("the job's rate divided by the rate in %s gives %.0f channels, and the limit is %d; raise the rate of a channel", perChannel.path, fit, maxChannels)
		} else if float64(channels) != fit {
			count.overruled(fmt.Sprintf("the job's rate divided by a channel's gives %.0f", fit))
		}
		file[keyChannels] = int(min(fit, maxChannels))
	}
	return file
}

// ParseRates reads the flags of a rate of rows and of bytes, as a job's are read.
func ParseRates(rows, bytes string) (rowRate, bytesRate float64, err error) {
	var f findings
	rowRate, bytesRate = rate(f.root("--records-per-second", rows)), byteRate(f.root("--bytes-per-second", bytes))
	return rowRate, bytesRate, errors.Join(f.errs...)
}
