import { rowsOf, textOf } from '../../platforms/shared/rows.ts';
import { remark } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import { mentionsInRules, rulesField } from '../../schema/firewall-rules.ts';
import { timeouts } from '../objects/common-fields.ts';
import { firewallName, type Table } from './table.ts';

const fields = {
  name: sticky(firewallName(18), "The group's name, which a rule's `group` takes. Case does not count.", {
    required: true,
  }),
  rules: rulesField('security group', 'Its rules, in order.'),
  description: setting(remark(), 'Notes.'),
  timeouts,
};

const GROUPS = '/cluster/firewall/groups';

export const securityGroupTable: Table<typeof fields> = {
  noun: 'security group',
  description: 'A named list of firewall rules on Proxmox VE. It is not deleted while a rule names it.',
  fields,
  identity: ['name'],
  columns: { name: 'group', description: 'comment' },
  endpoints: () => ({ create: GROUPS, item: `${GROUPS}/{group}` }),
  clears: 'empty',
  privileges: () => ['/', 'Sys.Modify', 'Sys.Audit'],
  mentions: ({ rules }) => mentionsInRules(rules, ['rules']),
  users: ({ remote, settings }) => remote.usersOf('security group', settings.name),
  read: async ({ remote, settings }) => rowsOf(await remote.get(GROUPS)).find(({ group }) => group === settings.name),
  observe: async (_, { remote, settings }) => ({ rules: await remote.readRules(`${GROUPS}/${settings.name}`) }),

  async write({ remote, settings: { name: group, description, rules } }, { present, changed, send }) {
    if (!present) await send();
    else if (changed.has('description'))
      await remote.write('POST', GROUPS, {
        group,
        rename: group,
        comment: description,
        digest: textOf(present.row.digest),
      });
    if (changed.has('rules')) await remote.writeRules(`${GROUPS}/${group}`, rules, { isIdle: !present });
  },

  async remove({ remote, settings }, send) {
    await remote.writeRules(`${GROUPS}/${settings.name}`, []);
    return send();
  },
};
