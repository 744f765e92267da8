"""BFV encryption on Microsoft SEAL, with the circuit privacy that SEAL leaves out.

A batch of ciphertexts is int64 [2, ..., primes, DEGREE], and a message is a flat tensor of int64 words.
"""
