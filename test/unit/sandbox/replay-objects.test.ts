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
  pools: 53,
  'users-groups': 71,
  'roles-acl': 70,
  tokens: 45,
  storage: 87,
  'firewall-cluster': 148,
  'firewall-guest-node': 57,
  ha: 75,
  mappings: 95,
  sdn: 111,
  'backup-jobs': 59,
};

const CLONE_ORDER = "Proxmox numbers a clone's volumes in the random order of a Perl hash";
const NO_MANAGER = 'No HA manager ran for the recording, and the sandbox has one';
const BY_TYPE = "Proxmox checks a rule's parameters by its type, and words the refusal differently";
const NOT_SERVED = 'The sandbox lacks this endpoint';

/** docs/sandbox.md lists these too. */
const KNOWN_DIFFERENCES = {
  'lxc-clone-snapshots 44': CLONE_ORDER,
  'lxc-clone-snapshots 61': CLONE_ORDER,
  'lxc-clone-snapshots 63': CLONE_ORDER,
  'pools 7': 'Proxmox checks the privilege before the name',
  'ha 5': NO_MANAGER,
  'ha 19': NO_MANAGER,
  'ha 20': NO_MANAGER,
  'ha 35': BY_TYPE,
  'ha 43': BY_TYPE,
  'ha 48': BY_TYPE,
  'sdn 69': "The host's own address differs",
  'sdn 77': "The host's own address differs",
  'sdn 71': NOT_SERVED,
  'sdn 73': 'Tasks that end in one second come in another order',
  'backup-jobs 51': NOT_SERVED,
};

test.skipIf(referenceMissing).each(Object.entries(SCENARIOS))(
  'the sandbox answers as recorded in %s',
  async (name, count) => {
    const results = await replayObjects(name);
    expect(results).toHaveLength(count);
    for (const { id, expected, actual } of results) {
      if (id in KNOWN_DIFFERENCES) {
        if (KNOWN_DIFFERENCES[id] !== NOT_SERVED) expect.soft(actual.status === 200, id).toBe(expected.status === 200);
        expect.soft(isDeepStrictEqual(actual, expected), `${id} matches now`).toBe(false);
      } else expect.soft(actual, id).toEqual(expected);
    }
  },
);
