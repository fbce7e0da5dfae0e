import { describe, expect, test } from 'vitest';
import type { HttpsClient } from '../../../src/platforms/shared/https.ts';
import { HttpsError } from '../../../src/platforms/shared/https-error.ts';
import { parseXml, serializeXml } from '../../../src/platforms/shared/xml.ts';
import { runOnVm } from '../../../src/platforms/vsphere/vm/edit.ts';
import {
  anyText,
  dataAt,
  decode,
  encode,
  escapeName,
  flagAt,
  inOrder,
  itemsAt,
  numberAt,
  Ref,
  textAt,
  unescapeName,
} from '../../../src/platforms/vsphere/wire/data.ts';
import { formatPath, parsePath } from '../../../src/platforms/vsphere/wire/datastores.ts';
import { sameEntity } from '../../../src/platforms/vsphere/wire/inventory.ts';
import { Properties } from '../../../src/platforms/vsphere/wire/properties.ts';
import { Session } from '../../../src/platforms/vsphere/wire/session.ts';
import { resolveSettings } from '../../../src/platforms/vsphere/wire/settings.ts';
import { Tasks } from '../../../src/platforms/vsphere/wire/tasks.ts';

const SETTINGS = { server: 'vc.example.com', user: 'u', password: 'p<&>' };
const CONTENT = `<propertyCollector type="PropertyCollector">pc</propertyCollector>
  <about><apiVersion>9.0.0.0</apiVersion></about><sessionManager type="SessionManager">sm</sessionManager>`;

type Answer = string | { fault: string; detail?: string } | { status: number } | Error;

/** A server that gives these answers in turn, beside greetings and logins. */
function scripted(...answers: Answer[]) {
  const sent: { method: string; body: string; version: string }[] = [];
  const request = async ({ body, headers }: { body: string; headers: Record<string, string> }) => {
    const method = /<soapenv:Body><(\w+)/.exec(body)?.[1] ?? '';
    sent.push({ method, body, version: headers.soapaction });
    const answer = { RetrieveServiceContent: CONTENT, Login: '' }[method] ?? answers.shift();
    if (answer === undefined || answer instanceof Error) throw answer ?? new Error(`Unexpected ${method}`);
    const reply = (status: number, inner: string) => ({
      status,
      headers: new Map(),
      body: Buffer.from(`<s:Envelope><s:Body>${inner}</s:Body></s:Envelope>`),
    });
    if (typeof answer === 'string') {
      const value = answer.startsWith('<returnval') ? answer : `<returnval>${answer}</returnval>`;
      return reply(200, `<${method}Response>${value}</${method}Response>`);
    }
    if ('status' in answer) return { ...answer, headers: new Map(), body: Buffer.from('<html>Bad gateway<br></html>') };
    const detail = `<${answer.fault}Fault xsi:type="${answer.fault}">${answer.detail ?? ''}</${answer.fault}Fault>`;
    return reply(500, `<s:Fault><faultstring>No.</faultstring><detail>${detail}</detail></s:Fault>`);
  };
  const session = new Session({ request } as unknown as HttpsClient, resolveSettings(SETTINGS, {}), () => {});
  const properties = new Properties(session);
  const count = (method: string) => sent.filter((each) => each.method === method).length;
  return { session, properties, tasks: new Tasks(session, properties, () => {}), sent, count };
}

const vm = (id: string) => new Ref('VirtualMachine', id);
const named = (id: string) =>
  `<objects><obj type="VirtualMachine">${id}</obj><propSet><name>name</name><val xsi:type="xsd:string">${id}!</val></propSet></objects>`;
const missing = (id: string, fault: string) =>
  `<objects><obj type="VirtualMachine">${id}</obj><missingSet><path>name</path><fault><fault xsi:type="${fault}"><privilegeId>System.View</privilegeId></fault></fault></missingSet></objects>`;
const notFound = (id: string) => ({ fault: 'ManagedObjectNotFound', detail: `<obj type="VirtualMachine">${id}</obj>` });

describe('values', () => {
  test('a device goes back as it came, with fields that we do not know', () => {
    const xml =
      '<device xsi:type="VirtualDisk"><key>1</key><future><a>1</a><a>2</a></future><backing xsi:type="B"><datastore type="Datastore">d</datastore></backing><slotInfo xsi:type="Empty"/></device>';
    expect(encode('device', decode(parseXml(xml))).map(serializeXml)).toEqual([xml]);
  });

  test('decoding takes any prefix for the type, and one item for a list', () => {
    const value = decode(
      parseXml(
        '<v _XMLSchema-instance:type="vim25:T"><n> 7 </n><on>1</on><item><a>x</a></item><constructor>c</constructor><__proto__><b>1</b></__proto__></v>',
      ),
    );
    expect([dataAt(value)?.$type, numberAt(value, 'n'), flagAt(value, 'on'), itemsAt(value, 'item')]).toEqual([
      'T',
      7,
      true,
      [{ a: 'x' }],
    ]);
    expect([
      numberAt(value, 'item'),
      textAt(value, 'toString'),
      textAt(value, 'b'),
      textAt(value, 'constructor'),
    ]).toEqual([undefined, undefined, undefined, 'c']);
  });

  test('text stays text', () => {
    const text = ' </value>]]> &amp;\r\n';
    expect(decode(parseXml(serializeXml(encode('value', anyText(text))[0])))).toBe(text);
  });

  test('added fields take their place in the order, and unknown ones keep theirs', () => {
    expect(Object.keys(inOrder(['a', 'b', 'c'], { $type: 'T', a: 1, x: 1, c: 1, y: 1, b: 1 }))).toEqual([
      '$type',
      'a',
      'x',
      'b',
      'c',
      'y',
    ]);
  });

  test.each(['100%', '%2f', 'a/b\\c', '%25%5C'])('the name %s survives escaping', (name) => {
    expect(unescapeName(escapeName(name))).toBe(name);
  });

  test.each(['[a b] c d/e f.vmdk', '[a] x.iso', '[a]'])('the path %s survives parsing', (path) => {
    const parsed = parsePath(path);
    expect(parsed && formatPath(parsed)).toBe(path);
  });

  test.each([
    ['web', 'C0/web', true],
    ['/DC/host/C0/Resources/web', 'C0/web', true],
    ['C0/Resources', 'C0', true],
    ['C0', 'C0/web', false],
    ['eb', 'C0/web', false],
    ['C1/web', 'C0/web', false],
  ])('%s means %s: %s', (reference, label, expected) => {
    expect(sameEntity(reference, label)).toBe(expected);
  });
});

describe('settings', () => {
  test('the block goes before the variables', () => {
    const env = { VSPHERE_SERVER: 'other', VSPHERE_PASSWORD: 'x', VSPHERE_ALLOW_UNVERIFIED_SSL: 'true' };
    const settings = resolveSettings({ server: 'https://vc:8443/sdk', user: 'u', insecure: false }, env);
    expect([settings.origin.href, settings.password, settings.trust.insecure]).toEqual([
      'https://vc:8443/',
      'x',
      false,
    ]);
  });

  test.each(['http://vc', 'https://u:hunter2@vc', 'vc/ui', 'a b'])('the server %s is refused, unquoted', (server) => {
    expect(() => resolveSettings({ ...SETTINGS, server }, {})).toThrow(/^server: Give a host name(?!.*hunter2)/);
  });

  test('each missing setting is named with its variable', () => {
    expect(() => resolveSettings({ user: 'u' }, {})).toThrow(/VSPHERE_SERVER.*\n.*VSPHERE_PASSWORD/);
  });
});

describe('reading properties', () => {
  test('concurrent callers share one request, through all of its pages', async () => {
    const { properties, sent, count } = scripted(`<token>t</token>${named('a')}`, named('b'));
    const read = await Promise.all(['a', 'b', 'a'].map((id) => properties.read(vm(id), ['name'])));
    expect(read).toEqual([{ name: 'a!' }, { name: 'b!' }, { name: 'a!' }]);
    expect([count('RetrievePropertiesEx'), count('ContinueRetrievePropertiesEx'), sent.at(-1)?.version]).toEqual([
      1,
      1,
      'urn:vim25/8.0.3.0',
    ]);
  });

  test('an expired session that hides in missingSet logs in again', async () => {
    const { properties, count } = scripted(missing('a', 'NotAuthenticated'), named('a'));
    expect(await properties.read(vm('a'), ['name'])).toEqual({ name: 'a!' });
    expect(count('Login')).toBe(2);
  });

  test("only the server's word that this very object is gone reads as deleted", async () => {
    const read = (...answers: Answer[]) => scripted(...answers).properties.read(vm('a'), ['name']);
    expect(await read(notFound('a'))).toBeUndefined();
    await expect(read(notFound('another'))).rejects.toThrow('ManagedObjectNotFound');
    await expect(read('')).rejects.toThrow('said nothing');
    await expect(read(missing('a', 'NoPermission'))).rejects.toThrow('Grant the user System.View');
    await expect(read(...Array(4).fill(missing('a', 'NotAuthenticated')))).rejects.toThrow('NotAuthenticated');
    await expect(read({ status: 404 })).rejects.toThrow('HTTP 404 and no vSphere reply');
  });

  test('an object that a batch leaves out is asked for alone', async () => {
    const { properties } = scripted(named('a'), notFound('b'));
    expect(await Promise.all(['a', 'b'].map((id) => properties.read(vm(id), ['name'])))).toEqual([
      { name: 'a!' },
      undefined,
    ]);
  });

  test('a read is sent again after a broken connection; a write is not', async () => {
    const broken = () => new HttpsError('It broke.', 'broken', true);
    expect(await scripted(broken(), { status: 503 }, named('a')).properties.read(vm('a'), ['name'])).toEqual({
      name: 'a!',
    });
    const { session, count } = scripted(broken(), '');
    await expect(session.call('MarkAsTemplate', vm('a'))).rejects.toThrow('It broke.');
    expect(count('MarkAsTemplate')).toBe(1);
  });
});

describe('tasks', () => {
  const STARTED = '<returnval type="Task">t</returnval>';
  const info = (inner: string) =>
    `<objects><obj type="Task">t</obj><propSet><name>info</name><val>${inner}</val></propSet></objects>`;
  const failed = (kind: string) =>
    info(`<state>error</state><error><fault xsi:type="${kind}"/><localizedMessage>Busy.</localizedMessage></error>`);
  const done = info('<state>success</state><result type="VirtualMachine">made</result>');
  const { signal } = new AbortController();

  test('a failed poll does not start the task again', async () => {
    const { tasks, count } = scripted(STARTED, new HttpsError('Slow.', 'timeout', true), done);
    expect(await tasks.run('CloneVM_Task', vm('a'), {}, { signal })).toEqual(vm('made'));
    expect(count('CloneVM_Task')).toBe(1);
  });

  test("an outage while asking for the VM's question does not cancel its task", async () => {
    const client = {
      properties: { read: () => Promise.reject(new HttpsError('Slow.', 'timeout', true)) },
      tasks: { run: (...[, , , { whileSlow }]: Parameters<Tasks['run']>) => whileSlow?.().then(() => 'moved') },
    };
    expect(await runOnVm(client as never, vm('a'), 'RelocateVM_Task', {}, signal)).toBe('moved');
  });

  test('a busy object is tried again, and any other fault is reported', async () => {
    const { tasks } = scripted(STARTED, failed('TaskInProgress'), STARTED, failed('NoDiskSpace'));
    await expect(tasks.run('CloneVM_Task', vm('a'), {}, { signal })).rejects.toThrow(
      'vSphere refused CloneVM_Task (NoDiskSpace). Busy.',
    );
  });

  test('an interrupted task that cannot be cancelled still gives its result', async () => {
    const interrupt = new AbortController();
    const { tasks, count } = scripted(STARTED, info('<state>running</state>'), { fault: 'NotSupported' }, done);
    const result = tasks.run('CloneVM_Task', vm('a'), {}, { signal: interrupt.signal });
    while (count('RetrievePropertiesEx') === 0) await new Promise(setImmediate);
    interrupt.abort();
    expect(await result).toEqual(vm('made'));
    expect(count('CancelTask')).toBe(1);
  });
});
