/** Identifies one claim of one task. A task's claim numbers are never reused, even after an admin's retry. */
export interface Claim {
  id: string;
  claim: number;
}

export interface WorkerClaim extends Claim {
  worker: string;
}

export const getClaimKey = ({ id, claim }: Claim): string => `${id}.${claim}`;
