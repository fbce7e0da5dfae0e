// V8's defaults suit a server that runs for days. A provider lives for seconds, and most of its code stays lukewarm.
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

/** A launch that lasts this long has a fleet to work on. */
const LONG_LAUNCH_MS = 500;
const BLOCK_ITEMS = 8192;
const MOST_BLOCKS = 64;

/**
 * From 1 MB to 4, where a fleet's plan spends a tenth less. V8 takes a size only at its start, and later grows that
 * generation whenever enough has survived it. The flag is back in place before any other code runs.
 */
function growYoungGenerationOnce(): void {
  const size = (): number => getHeapSpaceStatistics().find((each) => each.space_name === 'new_space')?.space_size ?? 0;
  const [limit, survivors]: [number, number[][]] = [2 * size(), []];
  setFlagsFromString('--semi-space-growth-factor=4');
  while (size() <= limit && survivors.length < MOST_BLOCKS) survivors.push(new Array(BLOCK_ITEMS).fill(0));
  setFlagsFromString('--semi-space-growth-factor=1');
}

/** Before any chunk is compiled, since cached bytecode holds only under the same flags. */
export function tuneEngine(): void {
  // V8 does not promise to survive a flag that is set while it runs. These have been tried on Node 20, 22 and 24.
  const version = Number.parseInt(process.versions.v8, 10);
  if (version > 13) return;
  // Node's own modules lose their ready-made bytecode once a flag is set. Listening for the CLI takes these two.
  for (const name of ['node:tls', 'node:cluster']) require(name);
  // The young generation would grow to 32 MB, and hold only garbage.
  setFlagsFromString('--semi-space-growth-factor=1');
  // The old one would grow to four times what is alive before it is collected.
  setFlagsFromString('--heap-growing-percent=10');
  if (version !== 11) return;
  // Node 20 optimises so early that it costs more than it saves. Later versions have no such flag, and other sizes.
  setFlagsFromString('--interrupt-budget=1000000');
  setTimeout(growYoungGenerationOnce, LONG_LAUNCH_MS).unref();
}
