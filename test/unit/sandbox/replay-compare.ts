const MAC = /BC:24:11(:[0-9A-F]{2}){3}/g;
const UPID = /UPID:([\w-]+):\w{8}:\w{8}:\w{8}:/g;

/** Differ from run to run, or measure the recording's machine. */
const MEASUREMENTS =
  /^(ctime|snaptime|starttime|endtime|pstart|uptime|used|used_fraction|avail|total|cpu|disk|mem|memhost|netin|netout|nics|pressure\w+|statistics|ssl_fingerprint|next-run)$/;
const IDENTIFIERS = /^(pid|digest|ticket|CSRFPreventionToken)$/;
/** In the cluster index these depend on the moment within the ten-second reporting round. */
const LAGGING = /^(name|status|template|max(cpu|mem|disk)|diskread|diskwrite)$/;

/** Masks ids and times in text. Perl's source lines and external commands' arguments are not part of an error's kind. */
export function maskText(text) {
  return text
    .replace(UPID, 'UPID:$1:')
    .replace(/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g, (uuid) => (uuid.startsWith('1111') ? uuid : '<uuid>'))
    .replace(/\b[0-9a-f]{64}\b|\b[0-9a-f]{40}\b|\b[0-9a-f]{32}\b/g, '<hash>')
    .replace(/\$5\$\S+/, '<crypt>')
    .replace(/ctime=\d+/, 'ctime=')
    .replace(/command '(\S+ -?\w+).*' failed/, "command '$1' failed")
    .replace(/ at \/usr\/share\/perl5\S+ line \d+\./, '')
    .replace(/^.*, at character offset.*/s, 'malformed JSON')
    .replace(/^(hostname lookup '\w+' failed).*/s, '$1')
    .trim();
}

function mask(value, key, path) {
  if (typeof value === 'string') {
    // Proxmox prints a storage's content types and nodes in the order of a Perl hash.
    return key === 'content' || key === 'nodes'
      ? value.split(',').sort().join(',')
      : value.trim()
        ? maskText(value) + /\s*$/.exec(value)
        : value;
  }
  if (Array.isArray(value)) {
    const items = value.map((item) => mask(item, key, path));
    return path.endsWith('/tasks') ? items : items.sort((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
  }
  if (typeof value !== 'object' || value === null) return value;
  const inIndex = value.type === 'qemu' || (value.type === 'lxc' && 'id' in value);
  const isHost = value.type === 'node' || value.type === 'storage';
  const isConfig = path.endsWith('/config');
  const kept = Object.keys(value)
    .filter((name) => (isConfig && name === 'cpu') || !MEASUREMENTS.test(name))
    .filter((name) => !(inIndex && LAGGING.test(name)) && !(isHost && /^max(mem|disk)$/.test(name)));
  const isId = (name) => IDENTIFIERS.test(name) || (name === 'value' && 'full-tokenid' in value);
  return Object.fromEntries(kept.sort().map((name) => [name, isId(name) ? '<id>' : mask(value[name], name, path)]));
}

/** What is compared of an answer and of its task. */
export function essence({ status, reason, body, task }, path) {
  const message = typeof body === 'string' ? body : (body.message ?? '');
  return {
    status,
    reason: maskText(reason),
    message: maskText(message),
    errors: body.errors,
    data: mask(body.data, '', path),
    task: task && maskText(task.exitstatus),
  };
}

/** Pairs the recording's generated ids with the sandbox's, so that later requests and answers can be translated. */
export class Ids {
  #ours = new Map();

  learn(recorded, ours) {
    if (typeof recorded === 'string' && typeof ours === 'string') {
      const generated = /^(UPID:|[0-9a-f]{40}$|[0-9a-f-]{36}$)/.test(recorded)
        ? [[recorded], [ours]]
        : [recorded.match(MAC), ours.match(MAC)];
      const [[theirs] = [], [mine] = []] = generated.map((found) => found ?? []);
      // A pairing is made once, so a MAC that wrongly changes or wrongly stays shows as a difference.
      if (theirs && mine && !this.#ours.has(theirs) && ![...this.#ours.values()].includes(mine))
        this.#ours.set(theirs, mine);
    } else if (Array.isArray(recorded) && Array.isArray(ours)) {
      for (const entry of recorded)
        this.learn(
          entry,
          entry?.key ? ours.find((it) => it.key === entry.key) : (entry?.digest || entry?.type === 'vzdump') && ours[0],
        );
    } else if (recorded && ours && typeof recorded === 'object') {
      for (const key of Object.keys(recorded)) this.learn(recorded[key], ours[key]);
    }
  }

  translate(value) {
    const json = JSON.stringify(value).replace(
      /UPID:(?:[^:"]*:){7}|\b[0-9a-f]{40}\b|(?<=backup\/)[0-9a-f-]{36}|bc:24:11(:[0-9a-f]{2}){3}/gi,
      (id) => {
        return this.#ours.get(id) ?? this.#ours.get(id.toUpperCase())?.toLowerCase() ?? id;
      },
    );
    return JSON.parse(json);
  }
}
