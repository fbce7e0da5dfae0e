// The data sources that list guests and hosts.

import { flag, name, setOf } from '../../schema/codecs.ts';
import { option } from '../../schema/field.ts';

const strings = ['list', 'string'] as const;

export const vmFilterFields = {
  name: option(name, 'Only guests of this name, in which `*` stands for any text.'),
  tags: option(setOf(name), 'Only guests that have all of these tags, in any case.'),
  host: option(name, 'Only guests on this host.'),
  template: option(flag, 'Only templates, or with `false` none.'),
};

const vm = {
  id: 'string',
  name: 'string',
  host: 'string',
  tags: strings,
  template: 'bool',
  power_state: 'string',
} as const;

export const guestListOutput = {
  type: ['list', ['object', vm]],
  doc: 'The guests in order of name, each with its `id`, `name`, `host`, `tags`, `template` and `power_state`.',
} as const;

const storage = { name: 'string', type: 'string', shared: 'bool', capacity: 'number', available: 'number' } as const;
const host = {
  name: 'string',
  online: 'bool',
  cpus: 'number',
  memory: 'number',
  storages: ['list', ['object', storage]],
  networks: strings,
} as const;

export const hostListOutputs = {
  hosts: {
    type: ['list', ['object', host]],
    doc:
      'The hosts in order of name, each with its `name`, `online`, `cpus`, `memory`, `networks` (names) and ' +
      '`storages` (`name`, `type`, `shared`, `capacity`, `available`). Sizes are in bytes.',
  },
} as const;
