import { choice, name, setOf } from '../../schema/codecs.ts';
import { group, option } from '../../schema/field.ts';
import { cloneOptions, inheritanceFields, policyFields } from '../policy-fields.ts';

export const vmPolicyFields = {
  ...policyFields,
  replace_on: option(
    setOf(choice('clone', 'image', 'copy_of', 'cloud_init', 'ignition')),
    'Inputs whose change replaces the VM, with all the disks that it owns. No other edit does.',
  ),
};

export const clonedVmPolicyFields = {
  ...vmPolicyFields,
  clone: group('The source. A new VM needs one, and it counts only at creation.', {
    vm: option(name, 'The template or VM, by name or id.', { required: true }),
    ...cloneOptions,
  }),
  ...inheritanceFields,
};
