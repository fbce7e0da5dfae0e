/** What differs between the Proxmox releases that the sandbox can report. */
export interface Release {
  major: number;
  qemu: string;
  /** Whether an error's text is also in the body's `message`. */
  messageInBody: boolean;
  uploadsDiskImages: boolean;
  maxBodyBytes: number;
  unknownParameters: string[];
}

const SINCE_NINE = ['allow-ksm', 'ha-managed', 'intel-tdx', 'with-conntrack-state', 'nets-host-mtu', 'failback'];

export function releaseOf(version: string): Release {
  const [, major, minor] = /^([89])\.(\d+)\.\d+$/.exec(version)?.map(Number) ?? [];
  if (major === undefined || minor === undefined) {
    throw new Error(`The sandbox's version must be a Proxmox VE 8 or 9 release such as 8.4.1, not "${version}".`);
  }
  const recent = major === 9 || minor >= 4;
  return {
    major,
    qemu: major === 9 ? '10.0.13' : '9.2.0',
    messageInBody: recent,
    uploadsDiskImages: recent,
    maxBodyBytes: (recent ? 512 : 64) * 1024,
    unknownParameters: [...(major === 9 ? [] : SINCE_NINE), ...(major === 9 && minor >= 2 ? [] : ['regenerate'])],
  };
}
