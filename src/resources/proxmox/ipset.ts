import { flagOf, numberOf, type Row, rowsOf, textOf } from '../../platforms/shared/rows.ts';
import { addressOrNetwork, networkOf } from '../../schema/addresses.ts';
import { remark, setOf, textOf as textCodec } from '../../schema/codecs.ts';
import { BadValue, setting, sticky } from '../../schema/field.ts';
import { namedIn } from '../../schema/firewall-rules.ts';
import { timeouts } from '../objects/common-fields.ts';
import { firewallName, type Job, type Table } from './table.ts';

const member = textCodec((text) => {
  const alias = namedIn(text.toLowerCase());
  if (alias?.kind === 'alias') return alias.name;
  const address = addressOrNetwork.parse(text);
  if (address.endsWith('/0'))
    throw new BadValue('An IP set cannot hold every address. Leave source out of the rule instead.');
  return address.includes('/') ? networkOf(address) : address;
});

const fields = {
  name: sticky(firewallName(64), "The set's name. Case does not count.", { required: true }),
  addresses: setting(setOf(member), 'Addresses, networks in CIDR form, and aliases.'),
  excluded: setting(setOf(member), 'The same, for what is not in it although one of `addresses` covers it.'),
  description: setting(remark(), 'Notes.'),
  timeouts,
};

const SETS = '/cluster/firewall/ipset';

async function entriesOf({ remote, settings }: Job<typeof fields>): Promise<(Row & { member: string })[]> {
  return rowsOf(await remote.get(`${SETS}/${settings.name}`)).map((row) => ({
    ...row,
    member: member.parse(row.cidr),
  }));
}

export const ipsetTable: Table<typeof fields> = {
  noun: 'IP set',
  description: "A set of addresses in Proxmox VE's firewall. It is not deleted while a rule names it.",
  fields,
  outputs: {
    id: { type: 'string', doc: 'Its name, known once it exists.' },
    reference: { type: 'string', doc: "What a rule's `source` and `destination` take: `+` and the name." },
  },
  identity: ['name'],
  columns: { name: 'name', description: 'comment' },
  endpoints: () => ({ create: SETS, item: `${SETS}/{name}` }),
  clears: 'empty',
  privileges: () => ['/', 'Sys.Modify', 'Sys.Audit'],
  outputsOf: ({ name }) => ({ reference: `+${name}` }),
  users: ({ remote, settings }) => remote.usersOf('IP set', settings.name),

  check: ({ addresses, excluded }) =>
    excluded
      .filter((each) => addresses.includes(each))
      .map((each) => ({ path: ['excluded'], message: `${each} is in addresses too. Keep one of the two.` })),

  mentions: (settings) =>
    (['addresses', 'excluded'] as const).flatMap((key) =>
      settings[key].flatMap((each) => namedIn(each) ?? []).map((alias) => ({ ...alias, path: [key] })),
    ),

  read: async ({ remote, settings }) => rowsOf(await remote.get(SETS)).find(({ name }) => name === settings.name),

  async observe(_, job) {
    const entries = await entriesOf(job);
    const members = (isExcluded: boolean): string[] =>
      entries
        .filter(({ nomatch }) => flagOf(nomatch) === isExcluded)
        .map((entry) => entry.member)
        .sort();
    return { addresses: members(false), excluded: members(true) };
  },

  // What is added comes first, so an address that is in the set before and after is in it throughout.
  async write(job, { present, changed, send }) {
    const {
      remote,
      settings: { name, description, addresses, excluded },
    } = job;
    if (!present) await send();
    else if (changed.has('description'))
      await remote.write('POST', SETS, {
        name,
        rename: name,
        comment: description,
        digest: textOf(present.row.digest),
      });
    const entries = await entriesOf(job);
    const at = ({ cidr }: Row): string => `${SETS}/${name}/${encodeURIComponent(textOf(cidr))}`;
    for (const cidr of [...excluded, ...addresses]) {
      const [entry, nomatch] = [entries.find((each) => each.member === cidr), excluded.includes(cidr)];
      if (!entry) await remote.write('POST', `${SETS}/${name}`, { cidr, nomatch }, /already exists/);
      else if (flagOf(entry.nomatch) !== nomatch)
        await remote.write('PUT', at(entry), { nomatch, comment: textOf(entry.comment) });
    }
    const gone = entries.filter((entry) => ![...addresses, ...excluded].includes(entry.member));
    for (const entry of gone.sort((a, b) => numberOf(a.nomatch) - numberOf(b.nomatch)))
      await remote.write('DELETE', at(entry));
  },

  remove: (_, send) => send({ force: true }),
};
