const PLAIN =
  '486 athlon phenom pentium pentium2 pentium3 coreduo core2duo kvm32 kvm64 qemu32 qemu64 host max Conroe Penryn ' +
  'KnightsMill x86-64-v2 x86-64-v2-AES x86-64-v3 x86-64-v4 Opteron_G1 Opteron_G2 Opteron_G3 Opteron_G4 Opteron_G5';
const VERSIONED =
  'Nehalem Westmere SandyBridge IvyBridge Haswell Broadwell Skylake-Client Skylake-Server Icelake-Client ' +
  'Icelake-Server Cascadelake-Server Cooperlake SapphireRapids GraniteRapids SierraForest ClearwaterForest ' +
  'EPYC EPYC-IBPB EPYC-Rome EPYC-Milan EPYC-Genoa EPYC-Turin';
const ENDINGS = ['', '-noTSX', '-IBRS', '-noTSX-IBRS', '-v2', '-v3', '-v4', '-v5'];

/** The built-in models for x86-64. Not every ending exists for every family on a real node. */
export const CPU_MODELS: string[] = [
  ...PLAIN.split(' '),
  ...VERSIONED.split(' ').flatMap((family) => ENDINGS.map((ending) => family + ending)),
];
