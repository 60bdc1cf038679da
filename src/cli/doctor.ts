import { messageOf } from '../base/errors.js';
import { CHECKS, checkPeer, type Finding } from './checks.js';
import { type Command, parseFlags } from './command.js';

export const doctor: Command = {
  help: `Usage: ringlane doctor [--connect ADDRESS] [--json]

Reports the addon, UCX, RDMA devices, /dev/shm, limits and the launcher, and runs a self-test between two
processes. Each warning comes with its fix. The exit code is 1 if ringlane does not work here, and else 0.

  --connect ADDRESS   Also connect to a ringlane listener, and say why each faster transport was passed over
  --json              Print one JSON object`,

  async main(args: string[]): Promise<number> {
    const { json, connect } = parseFlags(args, { json: { type: 'boolean' }, connect: { type: 'string' } });
    const checks: typeof CHECKS = typeof connect === 'string' ? { ...CHECKS, peer: () => checkPeer(connect) } : CHECKS;
    const findings: (Finding & { check: string })[] = [];
    for (const [check, look] of Object.entries(checks)) {
      let finding: Finding;
      try {
        finding = await look();
      } catch (error) {
        finding = { status: 'fail', detail: messageOf(error) };
      }
      findings.push({ check, ...finding });
      if (!json) console.log(`${finding.status.padEnd(6)}${check.padEnd(13)}${finding.detail}`);
      if (!json && finding.fix) console.log(`${'fix: '.padStart(24)}${finding.fix}`);
      // Nothing else can be checked without the addon, or with settings that are refused.
      if (finding.status === 'fail') break;
    }
    const ok = findings.every(({ status }) => status !== 'fail');
    if (json) console.log(JSON.stringify({ ok, findings }, undefined, 2));
    return ok ? 0 : 1;
  },
};
