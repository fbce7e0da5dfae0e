import { describe, expect, test } from 'vitest';
import { ROUTES } from '../../../src/sandbox/api/dispatch.ts';
import { readApiSchema, referenceMissing } from './reference.ts';

function* disagreements(where, ours, theirs, formats) {
  if (!theirs) {
    yield `${where} is not Proxmox's`;
    return;
  }
  if (ours.type !== theirs.type) yield `${where} is ${theirs.type}`;
  if (Boolean(ours.required) === Boolean(theirs.optional)) yield `${where}: optional is ${theirs.optional}`;
  for (const limit of ['minimum', 'maximum', 'maxLength']) {
    // A list of choices is a limit in itself.
    const implied = ours.choices && limit === 'maxLength';
    if (!implied && String(ours[limit]) !== String(theirs[limit])) yield `${where}: ${limit} is ${theirs[limit]}`;
  }
  const invented = ours.choices?.filter((choice) => theirs.enum && !theirs.enum.includes(choice)) ?? [];
  if (invented.length > 0) yield `${where} has no ${invented}`;
  if (theirs.enum && !ours.choices && !where.endsWith('reported-model')) yield `${where} is one of ${theirs.enum}`;
  const shape = typeof theirs.format === 'object' ? theirs.format : formats[theirs.format];
  if (!shape) return;
  for (const [name, option] of Object.entries(shape)) {
    if (!option.alias && !ours.shape?.options[name]) yield `${where}.${name} is missing`;
    const lacking = option.enum?.filter((choice) => ours.shape?.options[name]?.choices?.includes(choice) === false);
    if (lacking?.length > 0) yield `${where}.${name} lacks ${lacking}`;
  }
  for (const [name, option] of Object.entries(ours.shape?.options ?? {})) {
    yield* disagreements(`${where}.${name}`, option, shape[name], formats);
  }
}

describe.skipIf(referenceMissing)("the sandbox's parameter tables", () => {
  const indexed = (name) => name.replace(/\d+$/, '[n]');

  test("accept nothing that Proxmox's schema does not", () => {
    const schema = readApiSchema();
    const found = ROUTES.flatMap(({ name, params }) => {
      if (!schema[name]) return [`${name} is not Proxmox's`];
      const theirs = schema[name].parameters.properties ?? {};
      const unasked = Object.keys(theirs).filter((param) => !theirs[param].optional && !params[param]);
      const compared = Object.entries(params).filter(([param]) => !name.includes(`{${param}}`));
      return [
        ...unasked.map((param) => `${name} requires ${param}`),
        ...compared.flatMap(([param, spec]) => [
          ...disagreements(`${name} ${indexed(param)}`, spec, theirs[param] ?? theirs[indexed(param)], schema._formats),
        ]),
      ];
    });
    expect([...new Set(found)]).toEqual([]);
  });

  test.each(['PUT', 'POST'])('have every key of %s config', (method) => {
    const name = `${method} /nodes/{node}/qemu/{vmid}/config`;
    const ours = Object.keys(ROUTES.find((route) => route.name === name).params).flatMap((key) => [key, indexed(key)]);
    expect(Object.keys(readApiSchema()[name].parameters.properties).filter((key) => !ours.includes(key))).toEqual([]);
  });
});
