import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { referenceMissing } from './reference.ts';
import { replayObjects } from './replay-objects.ts';

/** With the number of exchanges in each. */
const SCENARIOS = {
  'lxc-create': 88,
  'lxc-config': 130,
  'lxc-volumes': 79,
  'lxc-clone-snapshots': 68,
  'lxc-permissions': 80,
  'lxc-pending': 31,
};

const CLONE_ORDER = "Proxmox numbers a clone's volumes in the random order of a Perl hash";
/** Exchanges whose status matches and whose data does not. docs/sandbox.md lists them too. */
const KNOWN_DIFFERENCES = {
  'lxc-clone-snapshots 44': CLONE_ORDER,
  'lxc-clone-snapshots 61': CLONE_ORDER,
  'lxc-clone-snapshots 63': CLONE_ORDER,
};

test.skipIf(referenceMissing).each(Object.entries(SCENARIOS))(
  'the sandbox answers as recorded in %s',
  async (name, count) => {
    const results = await replayObjects(name);
    expect(results).toHaveLength(count);
    for (const { id, expected, actual } of results) {
      if (id in KNOWN_DIFFERENCES) {
        expect.soft(actual.status, id).toBe(expected.status);
        expect.soft(isDeepStrictEqual(actual, expected), `${id} matches now`).toBe(false);
      } else expect.soft(actual, id).toEqual(expected);
    }
  },
);
