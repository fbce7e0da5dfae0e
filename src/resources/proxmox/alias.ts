import { rowsOf, textOf } from '../../platforms/shared/rows.ts';
import { addressOrNetwork } from '../../schema/addresses.ts';
import { remark } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import { timeouts } from '../objects/common-fields.ts';
import type { Table } from './table.ts';
import { firewallName } from './table.ts';

const fields = {
  name: sticky(firewallName(64), "The alias's name. Case does not count.", { required: true }),
  address: setting(addressOrNetwork, 'An address, or a network in CIDR form.', { required: true }),
  description: setting(remark(), 'Notes.'),
  timeouts,
};

export const aliasTable: Table<typeof fields> = {
  noun: 'alias',
  description: "A name for an address in Proxmox VE's firewall. It is not deleted while a rule or an IP set names it.",
  fields,
  outputs: { id: { type: 'string', doc: "Its name, which a rule's `source` and `destination` take." } },
  identity: ['name'],
  columns: {
    name: 'name',
    address: { key: 'cidr', isAlwaysSent: true, decode: (raw) => addressOrNetwork.parse(raw) },
    description: { key: 'comment', isAlwaysSent: true },
  },
  endpoints: () => ({ create: '/cluster/firewall/aliases', item: '/cluster/firewall/aliases/{name}' }),
  clears: 'empty',
  privileges: () => ['/', 'Sys.Modify', 'Sys.Audit'],
  // Only the list has the digest.
  read: async ({ remote, settings }) =>
    rowsOf(await remote.get('/cluster/firewall/aliases')).find(
      ({ name }) => textOf(name).toLowerCase() === settings.name,
    ),
  users: ({ remote, settings }) => remote.usersOf('alias', settings.name),
};
