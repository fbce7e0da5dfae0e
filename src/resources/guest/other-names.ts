// Other providers' names inside nested attributes: in the schema, and refused.

import type { GuestKind } from '../../guests/kind.ts';
import type { Attributes } from '../../plugin/api.ts';
import { type Inputs, inputAt, isObject } from '../../schema/inputs.ts';
import type { Problem } from '../../schema/problem.ts';
import { mapValues } from '../../schema/tree.ts';

export function withOtherNames({ otherNames = {} }: GuestKind, attributes: Attributes): Attributes {
  return mapValues(attributes, (attribute, name) => {
    const names = otherNames[name];
    if (!names || !('attributes' in attribute)) return attribute;
    const decoys = mapValues(names, (ours, theirs) => ({
      type: theirs === 'keys' ? (['list', 'string'] as const) : ('string' as const),
      presence: 'optional' as const,
      description: `Another provider's name. Write \`${ours}\`.`,
      isDecoy: true,
    }));
    return { ...attribute, attributes: { ...attribute.attributes, ...decoys } };
  });
}

/** Beside our own name one does no harm, as in an object that a module passes to two providers. */
export function checkOtherNames({ otherNames = {}, layout }: GuestKind, config: Inputs): Problem[] {
  return Object.entries(otherNames).flatMap(([name, names]) => {
    const given = config[name];
    if (!isObject(given)) return [];
    const places = name in layout.families ? Object.keys(given).map((slot) => [name, slot]) : [[name]];
    return places.flatMap((at) =>
      Object.entries(names)
        .filter(
          ([theirs, ours]) => inputAt(config, [...at, theirs]) !== null && inputAt(config, [...at, ours]) === null,
        )
        .map(([theirs, ours]) => ({
          path: [...at, theirs],
          message: `${theirs} is another provider's name, and would have no effect. Steady has ${ours} for this.`,
        })),
    );
  });
}
